// Applies `ESC [ … m` to a pen, which is the style of text. Every colour becomes one of a few that can be read.

export const PLAIN = { ink: "", paper: "", bold: false, faint: false, italic: false, underline: false, inverse: false };

// Black and white would vanish in one theme or the other, so they are the text's own colour.
const BASIC = ["neutral", "red", "green", "yellow", "blue", "magenta", "cyan", "neutral"];
const HUES = ["red", "yellow", "green", "cyan", "blue", "magenta"];
const CUBE = [0, 95, 135, 175, 215, 255]; // the levels of red, green and blue in colours 16 to 231
const EFFECTS = {
  0: PLAIN,
  1: { bold: true },
  2: { faint: true },
  3: { italic: true },
  4: { underline: true },
  7: { inverse: true },
  22: { bold: false, faint: false },
  23: { italic: false },
  24: { underline: false },
  27: { inverse: false },
  39: { ink: "" },
  49: { paper: "" },
};
BASIC.forEach((name, index) => {
  EFFECTS[30 + index] = EFFECTS[90 + index] = { ink: name };
  EFFECTS[40 + index] = EFFECTS[100 + index] = { paper: name };
});
EFFECTS[90] = { ink: "grey" };

// Returns the name of the readable colour that is nearest in hue.
function nearest(red = 0, green = 0, blue = 0) {
  if (Math.max(red, green, blue) - Math.min(red, green, blue) < 32) return red < 192 ? "grey" : "neutral";
  const angle = Math.atan2(Math.sqrt(3) * (green - blue), 2 * red - green - blue);
  return HUES[(Math.round(angle / (Math.PI / 3)) + 6) % 6];
}

// Returns the readable colour for one of a terminal's 256.
function numbered(index = 0) {
  if (index < 16) return index === 8 ? "grey" : BASIC[index % 8];
  if (index >= 232) return "grey";
  return nearest(...[36, 6, 1].map((step) => CUBE[Math.floor((index - 16) / step) % 6]));
}

// Takes `5;N` or `2;R;G;B` off the list.
function takeColour(numbers) {
  return Number(numbers.shift()) === 5 ? numbered(Number(numbers.shift() ?? 0)) : nearest(...numbers.splice(0, 3).map(Number));
}

// Returns the pen as it is after an escape with these parameters, such as "1;31".
export function restyled(pen, parameters) {
  const next = { ...pen };
  const codes = parameters.split(";");
  while (codes.length) {
    const [code, ...details] = codes.shift().split(":").map(Number);
    // A colour for the text (38), the background (48) or the underline (58, which is ignored).
    if (code === 38 || code === 48 || code === 58) {
      if (details.length > 4) details.splice(1, 1); // the colour space
      const colour = takeColour(details.length ? details : codes);
      if (code !== 58) next[code === 38 ? "ink" : "paper"] = colour;
    } else {
      const endsUnderline = code === 4 && details[0] === 0; // "4:0" means the same as 24
      Object.assign(next, EFFECTS[endsUnderline ? 24 : code]);
    }
  }
  return next;
}

// Returns the CSS classes that draw text with this pen.
export function classesOf(pen) {
  const paper = pen.inverse ? pen.ink || "neutral" : pen.paper;
  const effects = ["bold", "faint", "italic", "underline"].filter((name) => pen[name]);
  return [pen.ink && `ink-${pen.ink}`, paper && `paper-${paper}`, ...effects].filter(Boolean).join(" ");
}
