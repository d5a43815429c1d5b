// Runs and times the bundle `model` beside this file, in Node or in a browser.
import { load } from "./model.mjs";

const MIN_RUNS = 3;
// A browser's clock ticks ten times in a millisecond, so shorter calls are timed several at once.
const MIN_TIMED_MS = 5;
const model = await load();

/** `feeds` has the bytes of each input. Gives those of each output. */
export function run(feeds) {
  for (const [name, text] of Object.entries(feeds)) {
    const { buffer, byteOffset } = model.inputs[name].data;
    new Uint8Array(buffer, byteOffset).set(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)));
  }
  model.call();
  return Object.values(model.outputs).map((port) => [...new Uint8Array(port.read().data.buffer)]);
}

/** Calls the model back to back for about that long, and gives each call's seconds. */
export function takeTurn(seconds) {
  const times = [];
  model.call();
  const end = performance.now() + 1e3 * seconds;
  while (times.length < MIN_RUNS || performance.now() < end) {
    const start = performance.now();
    let calls = 0;
    do {
      model.call();
      ++calls;
    } while (performance.now() - start < MIN_TIMED_MS);
    times.push((performance.now() - start) / 1e3 / calls);
  }
  return times;
}
