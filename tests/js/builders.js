// Test data shared by the editor's tests.

export const createBox = (label, ...box) => ({ label, box });

export const createLabels = (boxes, flags = {}) => ({ labelled: true, excluded: false, boxes, ...flags });

export const CAT = createBox("cat", 10, 10, 40, 40);
export const DOG = createBox("dog", 50, 30, 90, 70);
export const FOX = createBox("fox", 1, 60, 9, 78);
export const BIRD = createBox("bird", 60, 5, 90, 25);

/** Resolves after all pending promise callbacks have run. */
export const flushPromises = () => new Promise(setImmediate);
