// Reads a digit while it is being drawn, with the network of examples/demo.
import { load } from "./out/digits.mjs";

const SIDE = 8; // of the network's image, whose pixels go from 0 to 16
const CELL = 8; // The image is drawn this many times as large, and then averaged.

const canvas = document.querySelector("canvas");
const answer = document.querySelector("output");
const meters = Array.from({ length: 10 }, () => {
  const item = document.querySelector("ol").appendChild(document.createElement("li"));
  return item.appendChild(document.createElement("meter"));
});
const sketch = new OffscreenCanvas(SIDE * CELL, SIDE * CELL);
const model = await load();
let strokes = []; // Each is a list of points.

function draw(surface, lineWidth, place) {
  const pen = surface.getContext("2d", { willReadFrequently: true });
  Object.assign(pen, { lineWidth, lineCap: "round", lineJoin: "round" });
  pen.clearRect(0, 0, surface.width, surface.height);
  pen.beginPath();
  for (const stroke of strokes) {
    pen.moveTo(...place(stroke[0]));
    for (const point of stroke) pen.lineTo(...place(point));
  }
  pen.stroke();
  return pen;
}

// The digits that the network was trained on are centred, as high as the image, and thick.
function getImage() {
  const [across, down] = [0, 1].map((axis) => {
    const values = strokes.flat().map((point) => point[axis]);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    return { middle: (least + most) / 2, extent: Math.max(most - least, 1) };
  });
  const yScale = (6.8 * CELL) / down.extent;
  const xScale = Math.min(yScale, (4.2 * CELL) / across.extent);
  const place = ([x, y]) => [
    sketch.width / 2 + (x - across.middle) * xScale,
    sketch.height / 2 + (y - down.middle) * yScale,
  ];
  const { data } = draw(sketch, 1.3 * CELL, place).getImageData(0, 0, sketch.width, sketch.height);
  const image = new Float32Array(SIDE * SIDE);
  for (let y = 0; y < sketch.height; ++y)
    for (let x = 0; x < sketch.width; ++x) {
      const opacity = data[4 * (y * sketch.width + x) + 3] / 255;
      image[Math.floor(y / CELL) * SIDE + Math.floor(x / CELL)] += (16 * opacity) / CELL ** 2;
    }
  return image;
}

function update() {
  draw(canvas, 16, (point) => point);
  const chances = strokes.length ? model.run({ image: getImage() }).probabilities.data : [];
  meters.forEach((meter, digit) => (meter.value = chances[digit] ?? 0));
  answer.value = strokes.length ? `It is a ${chances.indexOf(Math.max(...chances))}.` : "Ready.";
}

function extend(event) {
  if (!canvas.hasPointerCapture(event.pointerId)) return;
  strokes.at(-1).push([event.offsetX, event.offsetY]);
  update();
}

canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  strokes.push([]);
  extend(event);
};
canvas.onpointermove = extend;
document.querySelector("button").onclick = () => {
  strokes = [];
  update();
};
update();
