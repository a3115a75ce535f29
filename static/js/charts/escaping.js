// Plotly interprets HTML tags in labels, so user-supplied names must be escaped.

export const escapePlotText = (text) =>
  String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** Reverses `escapePlotText`. A value that is not a string is returned unchanged. */
export function unescapePlotText(value) {
  if (typeof value !== "string") return value;
  return value.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");
}
