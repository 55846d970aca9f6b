// Draws the samples: digits in varied fonts, sizes and places, as cnn.onnx takes them.

export const SIDE = 28;
const FONTS = ["serif", "sans-serif", "monospace", "bold serif", "bold sans-serif", "italic serif"];

/** @param {number} low @param {number} high */
const between = (low, high) => low + Math.random() * (high - low);

/** @param {number} count */
export function drawDigits(count) {
  const canvas = new OffscreenCanvas(SIDE, SIDE * count);
  const pen = canvas.getContext("2d", { willReadFrequently: true });
  if (!pen) throw new Error("this browser cannot draw in a worker");
  pen.textAlign = "center";
  pen.textBaseline = "middle";
  const labels = BigInt64Array.from({ length: count }, (_, index) => {
    const digit = Math.floor(between(0, 10));
    const font = FONTS[Math.floor(between(0, FONTS.length))];
    pen.font = font.replace(/\S+$/, `${Math.round(between(20, 26))}px $&`);
    pen.resetTransform();
    pen.translate(SIDE / 2 + between(-3, 3), SIDE * (index + 0.5) + between(-1, 3));
    pen.rotate(between(-0.3, 0.3));
    pen.fillText(String(digit), 0, 0);
    return BigInt(digit);
  });
  const { data } = pen.getImageData(0, 0, SIDE, SIDE * count);
  const ink = new Float32Array(data.length / 4).map((_, pixel) => data[4 * pixel + 3]);
  return {
    image: { data: ink, shape: [count, 1, SIDE, SIDE] },
    labels: { data: labels, shape: [count] },
  };
}
