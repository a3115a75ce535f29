// Text formatting shared by all pages.

/** Formats a count with a regular English noun, as in "1 image" and "1,200 images". */
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
