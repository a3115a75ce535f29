// Search and comparison of class names.

/** Returns a key that ignores case and the separators between words, as in detector/class_names.py. */
function computeClassKey(name) {
  return name
    .normalize("NFC")
    .trim()
    .replace(/\s+/g, " ")
    .toLowerCase()
    .replace(/(?<=\d)[ _-]+(?=\d)/g, "\0")
    .replace(/(?<=[^ _-])[ _-]+(?=[^ _-])/g, "");
}

/** Returns the name in `classNames` that denotes the same class as `query`, or undefined. */
export function findClass(classNames, query) {
  const key = computeClassKey(query);
  return classNames.includes(query) ? query : classNames.find((name) => computeClassKey(name) === key);
}

/** Returns the names that contain `query`: the same class first, then prefix matches, then the others. */
export function searchClasses(classNames, query) {
  // A trailing separator is usually the start of the next word.
  const key = computeClassKey(query).replace(/[_-]+$/, "");
  const sameClass = findClass(classNames, query);
  const getRank = (name) => (name === sameClass ? 0 : computeClassKey(name).startsWith(key) ? 1 : 2);
  return classNames.filter((name) => computeClassKey(name).includes(key)).sort((a, b) => getRank(a) - getRank(b));
}

/** Returns a Map from old to new name for the classes that were renamed. A renamed class keeps its index. */
export function findRenamesByIndex(oldNames, newNames) {
  const renames = new Map();
  for (const [index, oldName] of oldNames.entries()) {
    const newName = newNames[index];
    if (newName !== undefined && !newNames.includes(oldName) && !oldNames.includes(newName))
      renames.set(oldName, newName);
  }
  return renames;
}
