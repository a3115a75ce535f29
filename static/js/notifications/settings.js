// The checkbox that enables browser notifications.
import { getElement } from "../common/dom.js";
import { areNotificationsEnabled, setNotificationsEnabled } from "./preference.js";

const checkbox = getElement("browser-notifications");
const errorText = getElement("browser-notifications-error");

checkbox.checked = areNotificationsEnabled();
checkbox.addEventListener("change", async () => {
  const isRequested = checkbox.checked;
  await setNotificationsEnabled(isRequested);
  checkbox.checked = areNotificationsEnabled();
  errorText.hidden = checkbox.checked === isRequested;
  errorText.textContent = isSecureContext
    ? "The browser blocks notifications from this site. Allow them in its site settings."
    : "Browsers show notifications only for pages on HTTPS or localhost.";
});
