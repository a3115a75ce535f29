// The Detect page: the list of uploads, the request queue, and the result of the current upload.
import { addFileListener, downloadBlob, getArrowStep, getElement, readPageData, showToast } from "../common/dom.js";
import { formatCount } from "../common/format.js";
import { HttpError, sleep } from "../common/http.js";
import { getUrlParam, setUrlParams } from "../common/url.js";
import { ViewerControls } from "../viewer/controls.js";
import { ViewSettings } from "../viewer/viewer.js";
import { openCamera } from "./camera.js";
import { renderDetectionTable } from "./detection-table.js";
import { Filmstrip } from "./filmstrip.js";
import { downloadOnnx, loadModel } from "./model.js";
import { filterResult, isLimitReached } from "./results.js";
import { REQUEST_MIN_SCORE, Upload } from "./upload.js";
import { isVideoFile, uploadVideo } from "./videos.js";

const MAX_CONCURRENT_REQUESTS = 3;
// Most responses arrive within this delay, which avoids a layout pass for the spinner.
const SPINNER_DELAY_MS = 150;
const CAMERA_MAX_SIDE_PX = 960;
const CAMERA_RETRY_DELAY_MS = 1000;
const TILE_SIZES = ["4096", "2048", "1024", "640", "416", "256"];

const {
  urls,
  classes,
  layers: layerTitles,
  ready: isBuiltin,
  min_score: minScore,
  class_min_scores: classMinScores,
  video_suffixes: videoSuffixes,
} = readPageData("detect-data");
const settings = new ViewSettings({
  classes,
  minScore,
  classMinScores: new Map(Object.entries(classMinScores)),
  layers: [],
});
const controls = new ViewerControls(getElement("controls"), settings, { layerTitles });
// A second toolbar edits the same settings while no image is shown, for a video or the ONNX export.
new ViewerControls(getElement("presets"), settings, { hasDisplayToggles: false, colorModes: [], syncUrl: false });
const viewer = Object.assign(getElement("viewer"), { settings });
const filmstrip = new Filmstrip(getElement("filmstrip"), settings);
const tileSelect = getElement("tile");
const reloadButton = getElement("again"); // Present only while the run is training.

let uploads = []; // The camera is not in this list.
let currentUpload = null;
let pendingUpload = null; // The upload to show when its result arrives or SPINNER_DELAY_MS has elapsed.
const requestQueue = new Set();
let activeRequestCount = 0;
let modelPromise = null; // Resolves when the model has loaded or failed to load.
let isModelLoading = false;

/** Returns the slider's threshold, or null while the model's per-class thresholds apply. */
const getThreshold = () => (settings.classMinScores.size ? null : Math.max(settings.minScore, REQUEST_MIN_SCORE));

function requestModel() {
  isModelLoading = true;
  modelPromise = loadModel(urls.describe_detector, { isBuiltin, isTraining: Boolean(reloadButton) }).then(() => {
    isModelLoading = false;
    renderWaitingText();
  });
  return modelPromise;
}

function renderWaitingText() {
  getElement("waiting-text").textContent = isModelLoading ? "Waiting for the model to load" : "Detecting";
}

async function runDetection(upload, withLayers = false) {
  // A request that is sent during a slow load would time out.
  await (modelPromise ?? requestModel());
  try {
    await upload.detectObjects({ defaultTile: tileSelect.value, withLayers, preload: upload === pendingUpload });
  } catch (error) {
    // Only the server can identify a video that has neither a video suffix nor a video MIME type.
    if (error.code === "video_not_image") {
      removeUploads([upload]);
      return addVideo(upload.file);
    }
    const message =
      error instanceof HttpError ? error.message : `${upload.file.name} could not be sent: ${error.message}`;
    if (withLayers) {
      // The existing detections remain valid.
      showToast(message);
      return settings.update({ layers: [] });
    }
    upload.errorMessage = message;
  }
  if (upload.result || upload.errorMessage) filmstrip.setScene(upload, upload.scene);
  if (upload === pendingUpload) scrollToUpload(upload);
  else if (upload === currentUpload) showUpload(upload);
}

async function enqueueUpload(upload) {
  requestQueue.add(upload);
  if (activeRequestCount >= MAX_CONCURRENT_REQUESTS) return;
  activeRequestCount++;
  for (const nextUpload of requestQueue) {
    requestQueue.delete(nextUpload);
    await runDetection(nextUpload);
  }
  activeRequestCount--;
}

function showUpload(upload) {
  if (currentUpload !== upload) currentUpload?.camera?.stop();
  currentUpload = upload;
  getElement("results").hidden = !upload;
  getElement("uploads").hidden = uploads.length < (upload?.camera ? 1 : 2);
  getElement("uploads-count").textContent = formatCount(uploads.length, "image");
  getElement("camera-text").textContent = upload?.camera ? "Stop the camera" : "Use the camera";
  if (reloadButton) reloadButton.hidden = !uploads.length;
  if (upload) renderResult(upload);
  filmstrip.setCurrent(upload);
}

function scrollToUpload(upload) {
  pendingUpload = null;
  showUpload(upload);
  getElement("drop").scrollIntoView();
}

function renderResult({ scene, result, errorMessage, elapsedMs, tileOverride, camera, file }) {
  getElement("result-name").textContent = camera ? "Camera" : file.name;
  getElement("result-facts").textContent = scene
    ? `${scene.width} × ${scene.height} px · ${elapsedMs.toFixed(0)} ms`
    : "";
  getElement("advice").hidden = !scene || !result.suggested_tile;
  getElement("tile-override").hidden = tileOverride === null;
  getElement("tile-override-size").textContent = tileOverride;
  Object.assign(getElement("result-error"), { textContent: errorMessage ?? "", hidden: !errorMessage });
  getElement("retry").hidden = !errorMessage || Boolean(camera);
  renderWaitingText();
  getElement("result-waiting").hidden = Boolean(result || errorMessage);
  for (const id of ["viewer", "controls", "found-card"]) getElement(id).hidden = !scene;
  for (const id of ["save-image", "save-json"]) getElement(id).disabled = !scene;
  viewer.showScene(scene ?? { width: 4, height: 3 });
  controls.setBoxes(viewer.scene.boxes);
  applySettings();
}

/** Updates everything outside the viewer that depends on the settings. */
function applySettings() {
  const result = currentUpload?.scene ? currentUpload.result : null;
  renderDetectionTable(viewer, { isTilingSuggested: Boolean(result?.suggested_tile) });
  const showsLayers = Boolean(result) && settings.layers.length > 0;
  const needsLayers = showsLayers && !currentUpload.layers;
  getElement("limit").hidden = !result || !isLimitReached(result, settings.getLowestThreshold());
  getElement("layers-help").hidden = !showsLayers;
  viewer.ariaBusy = needsLayers;
  if (needsLayers && !currentUpload.camera) loadLayers(currentUpload);
}

async function loadLayers(upload) {
  if (upload.isLoadingLayers) return;
  upload.isLoadingLayers = true;
  await runDetection(upload, true);
  upload.isLoadingLayers = false;
  // The response is discarded if the tile size changed meanwhile.
  if (upload === currentUpload && !upload.layers) applySettings();
}

function addImage(file) {
  const upload = new Upload(urls, { file });
  uploads.push(upload);
  filmstrip.addUpload(upload, () => showUpload(upload));
  return upload;
}

function addVideo(file) {
  const query = new URLSearchParams(getThreshold() === null ? {} : { min_score: getThreshold() });
  if (tileSelect.value) query.set("tile", tileSelect.value);
  for (const name of settings.hiddenClasses) {
    if (classes.includes(name)) query.append("hide", name);
  }
  query.set("track", getElement("track").checked);
  uploadVideo(file, urls, query);
}

function addFiles(files) {
  if (files.length && !modelPromise) requestModel();
  const { videos = [], images = [] } = Object.groupBy(files, (file) =>
    isVideoFile(file, videoSuffixes) ? "videos" : "images",
  );
  const newUploads = images.map(addImage);
  const [firstUpload] = newUploads;
  if (firstUpload) {
    pendingUpload = firstUpload;
    setTimeout(() => pendingUpload === firstUpload && scrollToUpload(firstUpload), SPINNER_DELAY_MS);
  }
  for (const upload of newUploads) enqueueUpload(upload);
  for (const file of videos) addVideo(file);
}

function removeUploads(removedUploads) {
  const currentIndex = uploads.indexOf(currentUpload);
  if (removedUploads.includes(pendingUpload)) pendingUpload = null;
  for (const upload of removedUploads) {
    requestQueue.delete(upload);
    filmstrip.removeUpload(upload);
    upload.releaseResources();
  }
  uploads = uploads.filter((upload) => !removedUploads.includes(upload));
  showUpload(uploads[currentIndex] ?? uploads.at(-1) ?? null);
}

async function toggleCamera({ currentTarget: button }) {
  if (currentUpload?.camera) return removeUploads([currentUpload]);
  button.disabled = true;
  const camera = await openCamera(CAMERA_MAX_SIDE_PX).catch((error) => showToast(error.message));
  button.disabled = false;
  if (!camera) return;
  const upload = new Upload(urls, { camera });
  scrollToUpload(upload);
  while (camera.isActive) {
    upload.file = await camera.captureFrame();
    await runDetection(upload, settings.layers.length > 0);
    if (upload.errorMessage) await sleep(CAMERA_RETRY_DELAY_MS);
    // Animation frames pause while the tab is hidden, and so does this loop.
    await new Promise(requestAnimationFrame);
  }
  camera.stop();
}

/** Detects in `targets` again with `tileOverride`, which is null for the page's tile setting. */
function setTileOverride(targets, tileOverride) {
  for (const upload of targets) {
    upload.tileOverride = tileOverride;
    upload.clearResult();
    requestQueue.delete(upload);
  }
  showUpload(currentUpload);
  for (const upload of targets) {
    if (!upload.camera) enqueueUpload(upload);
  }
}

function initializeTileSelect() {
  const requestedTile = /^[1-9]\d{1,4}$|^0$/.test(getUrlParam("tile")) ? getUrlParam("tile") : "";
  for (const size of [...TILE_SIZES, requestedTile]) {
    const exists = [...tileSelect.options].some(({ value }) => value === size);
    if (!exists) tileSelect.add(new Option(size === "0" ? "Off" : `Tiles of ${size} px`, size));
  }
  tileSelect.value = requestedTile;
  tileSelect.addEventListener("change", () => {
    setUrlParams({ tile: tileSelect.value });
    // The current upload goes first, so that its result arrives first.
    setTileOverride([...new Set([currentUpload, ...uploads])].filter(Boolean), null);
  });
}

function serializeUpload({ result, file, errorMessage }) {
  return errorMessage ? { image: file.name, error: errorMessage } : filterResult(result, settings);
}

function downloadJson(value, filename) {
  downloadBlob(new Blob([JSON.stringify(value, null, 1)], { type: "application/json" }), filename);
}

function downloadAllResults() {
  const pendingCount = uploads.filter(({ result, errorMessage }) => !result && !errorMessage).length;
  if (pendingCount) return showToast(`Still working on ${formatCount(pendingCount, "image")}.`, "warning");
  const failedCount = uploads.filter(({ errorMessage }) => errorMessage).length;
  if (failedCount)
    showToast(`${formatCount(failedCount, "image")} failed. The file gives the error for each.`, "warning");
  downloadJson(uploads.map(serializeUpload), "detections.json");
}

async function useLatestCheckpoint() {
  await requestModel();
  for (const upload of uploads) enqueueUpload(upload);
}

function retryFailedUploads() {
  requestModel();
  for (const upload of uploads.filter(({ errorMessage }) => errorMessage)) {
    upload.clearResult();
    enqueueUpload(upload);
  }
  showUpload(currentUpload);
}

const getCurrentStem = () => currentUpload.file.name.replace(/\.[^.]*$/, "");

const CLICK_HANDLER_BY_ID = {
  camera: toggleCamera,
  onnx: ({ currentTarget }) => downloadOnnx(currentTarget, getThreshold()),
  remove: () => removeUploads([currentUpload]),
  clear: () => removeUploads(uploads),
  again: useLatestCheckpoint,
  "retry-failed": retryFailedUploads,
  "tile-image": () => setTileOverride([currentUpload], currentUpload.result.suggested_tile),
  "untile-image": () => setTileOverride([currentUpload], null),
  "save-image": async () => downloadBlob(await viewer.toBlob("image/jpeg"), `${getCurrentStem()}.detected.jpg`),
  "save-json": () => downloadJson(serializeUpload(currentUpload), `${getCurrentStem()}.json`),
  "save-all": downloadAllResults,
};
for (const [id, handler] of Object.entries(CLICK_HANDLER_BY_ID)) getElement(id)?.addEventListener("click", handler);

initializeTileSelect();
addFileListener(getElement("files"), addFiles);
document.addEventListener("paste", ({ clipboardData }) => addFiles([...clipboardData.files]));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    getElement("drop").classList.toggle("over", type === "dragover");
    if (type === "drop") addFiles([...event.dataTransfer.files]);
  });
}
document.addEventListener("keydown", (event) => {
  const step = getArrowStep(event);
  if (!step || !uploads.includes(currentUpload) || event.target.closest("input, select, textarea, video")) return;
  showUpload(uploads.at((uploads.indexOf(currentUpload) + step) % uploads.length));
});
settings.addEventListener("change", applySettings);
viewer.addEventListener("boxselect", applySettings);
// Loading a built-in model may download its backbone, so that is deferred until the first upload.
if (!isBuiltin && !modelPromise) requestModel();
