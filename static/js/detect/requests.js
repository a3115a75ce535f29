// File uploads of the Detect page.
import { sendRequest } from "../common/http.js";

/** Posts `file` as the multipart field `fieldName`. `query` is anything that URLSearchParams accepts. */
export function postFile(url, fieldName, file, query = {}) {
  const body = new FormData();
  body.append(fieldName, file);
  return sendRequest(`${url}?${new URLSearchParams(query)}`, { method: "POST", body });
}

/** Returns whether `file` is a JPEG, the only format that browsers are known to decode as the server does. */
export async function isJpeg(file) {
  const signature = new Uint8Array(await file.slice(0, 2).arrayBuffer());
  return signature[0] === 0xff && signature[1] === 0xd8;
}
