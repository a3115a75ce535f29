// Whether this browser shows a notification when a run ends.

const STORAGE_KEY = "immlab-notify";

export const areNotificationsEnabled = () =>
  globalThis.Notification?.permission === "granted" && localStorage.getItem(STORAGE_KEY) === "true";

/** Stores the preference, after a request for the browser's permission if `isEnabled`. */
export async function setNotificationsEnabled(isEnabled) {
  if (isEnabled) await globalThis.Notification?.requestPermission();
  localStorage.setItem(STORAGE_KEY, isEnabled);
}
