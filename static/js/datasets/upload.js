// Uploads images, videos or an archive. It uses XMLHttpRequest because fetch does not report upload progress.
import { addFileListener, getElement } from "../common/dom.js";
import { HttpError } from "../common/http.js";

const panel = getElement("upload");
const dropzone = panel.querySelector(".dropzone");
const frameSecondsInput = panel.querySelector("[name=frame_seconds]");
const progressPanel = panel.querySelector("[data-sending]");
const progressBar = panel.querySelector("progress");
const statusText = panel.querySelector("[role=status]");
const errorText = panel.querySelector("[role=alert]");
const maxBytes = Number(panel.dataset.maxBytes);
const maxFileCount = Number(panel.dataset.maxFiles);
let activeRequest = null;

function resetPanel(errorMessage = "") {
  activeRequest = null;
  progressPanel.hidden = true;
  errorText.hidden = !errorMessage;
  errorText.textContent = errorMessage;
}

function showIndeterminateProgress(text) {
  progressPanel.hidden = false;
  errorText.hidden = true;
  statusText.textContent = text;
  progressBar.removeAttribute("value");
}

function createRequest(displayName) {
  const request = new XMLHttpRequest();
  request.open("POST", panel.dataset.url);
  request.responseType = "json";
  request.setRequestHeader("X-CSRFToken", document.querySelector("[name=csrfmiddlewaretoken]").value);
  request.upload.onprogress = ({ loaded, total }) => {
    progressBar.value = loaded / total;
  };
  request.upload.onload = () => showIndeterminateProgress(`Storing ${displayName}`);
  request.onabort = () => resetPanel();
  request.onerror = () => resetPanel(`${displayName} could not be sent. Check the connection, and try again.`);
  request.onload = () => {
    const url = request.response?.url;
    if (!url) return resetPanel(new HttpError(request.status, request.response).message);
    resetPanel();
    location.assign(url);
  };
  return request;
}

function uploadFiles(files) {
  if (activeRequest || !frameSecondsInput.reportValidity()) return;
  const displayName = files.length > 1 ? `${files.length} files` : files[0].name;
  if (files.reduce((sum, file) => sum + file.size, 0) > maxBytes) {
    return resetPanel(`${displayName}: over the upload limit. Copy the files to the server, and give their path.`);
  }
  if (files.length > maxFileCount) {
    return resetPanel(`At most ${maxFileCount} files can be uploaded at once. Put them in a zip archive first.`);
  }
  const body = new FormData();
  body.append("frame_seconds", frameSecondsInput.value);
  for (const file of files) body.append("file", file);
  showIndeterminateProgress(`Uploading ${displayName}`);
  activeRequest = createRequest(displayName);
  activeRequest.send(body);
}

addFileListener(panel.querySelector("[type=file]"), uploadFiles);
progressPanel.querySelector("button").addEventListener("click", () => activeRequest?.abort());
addEventListener("beforeunload", (event) => activeRequest && event.preventDefault());

document.addEventListener("dragover", (event) => {
  event.preventDefault();
  dropzone.classList.add("over");
});
document.addEventListener("dragleave", () => dropzone.classList.remove("over"));
document.addEventListener("drop", (event) => {
  const { files, items } = event.dataTransfer;
  dropzone.classList.remove("over");
  if (!files.length) return;
  event.preventDefault();
  if (activeRequest) return;
  const dialog = panel.closest("dialog");
  if (dialog && !dialog.open) dialog.showModal();
  const hasDirectory = [...items].some((item) => item.webkitGetAsEntry()?.isDirectory);
  if (hasDirectory) resetPanel("Zip the directory first, or drop the files that are in it.");
  else uploadFiles([...files]);
});
