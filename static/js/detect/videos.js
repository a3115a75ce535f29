// Uploads videos from the Detect page. The server processes each one as a job.
import { createElement, getElement, showToast } from "../common/dom.js";
import { postFile } from "./requests.js";

/** Returns whether `file` is a video. Browsers report no MIME type for several of `videoSuffixes`. */
export function isVideoFile(file, videoSuffixes) {
  return file.type.startsWith("video/") || videoSuffixes.some((suffix) => file.name.toLowerCase().endsWith(suffix));
}

/** Uploads a video, and shows a progress card that the job's card then replaces. */
export async function uploadVideo(file, urls, query) {
  const heading = createElement("h3", { class: "truncate" }, `Uploading ${file.name}`);
  const progress = createElement("progress", { "aria-label": "Uploading" });
  const card = createElement("article", { class: "card stack tight" }, heading, progress);
  getElement("videos").prepend(card);
  card.scrollIntoView({ block: "nearest" });
  try {
    const { id } = await (await postFile(urls.add_video, "video", file, query)).json();
    await htmx.ajax("GET", `${urls.home}/videos/${id}`, { source: card, target: card, swap: "outerHTML" });
  } catch (error) {
    card.remove();
    showToast(`${file.name}: ${error.message}`);
  }
}
