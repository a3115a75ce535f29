// Captures JPEG frames from the browser's camera.
import { createElement } from "../common/dom.js";

const MESSAGE_BY_ERROR_NAME = {
  NotAllowedError: "The browser did not allow the camera. Allow it for this site and try again.",
  NotFoundError: "No camera was found.",
  NotReadableError: "The camera is in use by another program.",
};

/** Returns {video, isActive, captureFrame(), stop()}. A frame is a JPEG File of at most `maxSide` pixels a side. */
export async function openCamera(maxSide) {
  if (!navigator.mediaDevices) throw new Error("Browsers offer the camera only on localhost or over HTTPS.");
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } }).catch((error) => {
    throw new Error(MESSAGE_BY_ERROR_NAME[error.name] ?? `The camera could not be opened: ${error.message}`);
  });
  const video = Object.assign(createElement("video"), { srcObject: stream, muted: true, playsInline: true });
  await video.play();
  const canvas = createElement("canvas");
  return {
    video,
    get isActive() {
      return stream.active;
    },
    async captureFrame() {
      const scale = Math.min(1, maxSide / Math.max(video.videoWidth, video.videoHeight));
      canvas.width = video.videoWidth * scale;
      canvas.height = video.videoHeight * scale;
      canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
      const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.9));
      return new File([blob], "camera.jpg");
    },
    stop() {
      for (const track of stream.getTracks()) track.stop();
    },
  };
}
