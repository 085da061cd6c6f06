// Files that come from the user, and go to the user.

import { bytes } from "./words.ts";

/** The decoder drops a byte order mark. */
export async function readText(file: File, limit: number): Promise<string> {
  if (file.size > limit) {
    throw new Error(
      `${file.name} is ${bytes(file.size)}, and the limit is ${bytes(limit)}. Use a part of it.`,
    );
  }
  const data = await file.arrayBuffer();
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(data);
  } catch {
    throw new Error(`${file.name} is not UTF-8 text. Save it as plain text in that encoding.`);
  }
}

export function download(name: string, type: string, content: BlobPart): void {
  const href = URL.createObjectURL(new Blob([content], { type }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const MOST_DROPPED = 2000;

/** The files of a drop, each with its path, as a folder picker gives them. Hidden ones are left out. */
export async function droppedFiles({ items, files }: DataTransfer): Promise<File[]> {
  // Both lists are emptied as soon as the event has been handled.
  const entries = Array.from(items, (item) => item.webkitGetAsEntry()).filter((entry) => entry !== null);
  if (!entries.some((entry) => entry.isDirectory)) return [...files];
  const found: File[] = [];
  for (const entry of entries) {
    if (entry.name.startsWith(".")) continue;
    if (entry.isDirectory) entries.push(...(await children(entry as FileSystemDirectoryEntry)));
    else {
      const file = await new Promise<File>((...settle) => (entry as FileSystemFileEntry).file(...settle));
      found.push(Object.defineProperty(file, "webkitRelativePath", { value: entry.fullPath.slice(1) }));
    }
    if (entries.length > MOST_DROPPED) {
      throw new Error(`It holds over ${MOST_DROPPED} files. Drop the folder of one model.`);
    }
  }
  return found;
}

async function children(folder: FileSystemDirectoryEntry): Promise<FileSystemEntry[]> {
  const reader = folder.createReader();
  const all: FileSystemEntry[] = [];
  while (all.length <= MOST_DROPPED) {
    const batch = await new Promise<FileSystemEntry[]>((...settle) => reader.readEntries(...settle));
    if (!batch.length) break;
    all.push(...batch);
  }
  return all;
}
