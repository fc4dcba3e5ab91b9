// Looking into a zip for previews. The service does the real reading, so this may give up freely.

import { isClutter } from "./dropped.js";

const END_RECORD = 0x06054b50;
const LARGEST_PREVIEW = 20e6;

/** Its files as items, or none if it is not an ordinary zip. */
export async function listZip(zip) {
  try {
    const tail = await view(zip.slice(-66000));
    let end = tail.byteLength - 22;
    while (tail.getUint32(end, true) !== END_RECORD) end--;
    const [size, start] = [12, 16].map((field) => tail.getUint32(end + field, true));
    const items = [...members(zip, await view(zip.slice(start, start + size)))];
    return items.filter(({ path }) => !path.endsWith("/") && !isClutter(path));
  } catch {
    return [];
  }
}

function* members(zip, directory) {
  for (let at = 0; at < directory.byteLength; ) {
    const [method, name, extra, comment] = [10, 28, 30, 32].map((n) => directory.getUint16(at + n, true));
    const [packed, unpacked, offset] = [20, 24, 42].map((n) => directory.getUint32(at + n, true));
    const path = new TextDecoder().decode(new Uint8Array(directory.buffer, at + 46, name));
    yield {
      path: path.normalize().replaceAll("\\", "/"),
      blob: async () => unpacked < LARGEST_PREVIEW && content(zip, offset, packed, method),
    };
    at += 46 + name + extra + comment;
  }
}

async function content(zip, offset, size, method) {
  const header = await view(zip.slice(offset, offset + 30));
  const start = offset + 30 + header.getUint16(26, true) + header.getUint16(28, true);
  const packed = zip.slice(start, start + size);
  if (method === 0) return packed;
  return new Response(packed.stream().pipeThrough(new DecompressionStream("deflate-raw"))).blob();
}

async function view(blob) {
  return new DataView(await blob.arrayBuffer());
}
