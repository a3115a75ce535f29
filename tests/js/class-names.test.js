import assert from "node:assert/strict";
import { test } from "node:test";
import { findClass, findRenamesByIndex, searchClasses } from "../../static/js/editor/class-names.js";

const CHESS_CLASSES = ["black-queen", "white-king", "white-queen", "queen", "queenside"];

test("search ranks the same class first, then prefix matches, then other matches", () => {
  assert.deepEqual(searchClasses(CHESS_CLASSES, "white-q"), ["white-queen"]);
  assert.deepEqual(searchClasses(CHESS_CLASSES, "white-"), ["white-king", "white-queen"]);
  assert.deepEqual(searchClasses(CHESS_CLASSES, "Queen"), ["queen", "queenside", "black-queen", "white-queen"]);
  assert.deepEqual(searchClasses(CHESS_CLASSES, "rook"), []);
});

test("names denote the same class regardless of case and of the separators between words", () => {
  assert.equal(findClass(["traffic_light"], "Traffic Light"), "traffic_light");
  assert.equal(findClass(["cat", "Cat"], "Cat"), "Cat");
  assert.equal(findClass(["A"], "A-"), undefined);
  assert.equal(findClass(["12"], "1-2"), undefined);
});

test("a new name at the index of a removed one is a rename, but a merge is not", () => {
  assert.deepEqual(findRenamesByIndex(["cat", "dog"], ["lynx", "dog", "fox"]), new Map([["cat", "lynx"]]));
  assert.deepEqual(findRenamesByIndex(["cat", "dog"], ["dog"]), new Map());
});
