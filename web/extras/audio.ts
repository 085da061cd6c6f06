// Decodes an audio file as a stream, so that an hour of it takes no more memory than a minute.
// decodeAudioData would hold it whole, and a worker does not have it.

import {
  ADTS,
  AudioSampleSink,
  BlobSource,
  FLAC,
  Input,
  MATROSKA,
  MP3,
  MP4,
  OGG,
  QTFF,
  WAVE,
  WEBM,
} from "mediabunny";

const FORMATS = [WAVE, FLAC, OGG, WEBM, MATROSKA, MP4, QTFF, MP3, ADTS];
const BLOCK = 1 << 16; // values; a packet is too little to be worth a turn of Python's loop

/** The channels of `samples` are interleaved. */
export async function* decode(file: Blob | Uint8Array<ArrayBuffer>) {
  const input = new Input({ source: new BlobSource(new Blob([file])), formats: FORMATS });
  try {
    const track = await input.getPrimaryAudioTrack();
    if (!track) throw new Error("it has no sound");
    if (!(await track.canDecode())) throw new Error("this browser has no decoder for it");
    let block: { samples: Float32Array; channels: number; rate: number } | undefined;
    let used = 0;
    for await (const packet of new AudioSampleSink(track).samples()) {
      const { numberOfChannels: channels, numberOfFrames: frames, sampleRate: rate } = packet;
      const size = frames * channels;
      if (
        block &&
        (used + size > block.samples.length || block.channels !== channels || block.rate !== rate)
      ) {
        yield { ...block, samples: block.samples.subarray(0, used) };
        [block, used] = [undefined, 0];
      }
      block ??= { samples: new Float32Array(Math.max(BLOCK, size)), channels, rate };
      packet.copyTo(block.samples.subarray(used, used + size), { planeIndex: 0, format: "f32" });
      packet.close();
      used += size;
    }
    if (block) yield { ...block, samples: block.samples.subarray(0, used) };
  } finally {
    input.dispose();
  }
}
