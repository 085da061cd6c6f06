// The methods of a model that hears or speaks.

import type { Remote } from "../connection.ts";
import type * as Jird from "../jird.js";
import { call } from "../python.ts";

type Sound = Omit<Jird.Audio, "wav">;

function audioFrom(sound: Sound): Jird.Audio {
  const wav = async () => {
    const bytes = await call<BlobPart>("speech.results:wav", [sound.samples, sound.sampleRate]);
    return new Blob([bytes], { type: "audio/wav" });
  };
  return { ...sound, wav };
}

/** Its methods are not enumerable, so that a transcript can still be stored and posted. */
function withSubtitles(transcript: Jird.Transcript): Jird.Transcript {
  const method = (name: string) => ({ value: () => call(`speech.subtitles:${name}`, [transcript.segments]) });
  return Object.defineProperties(transcript, { srt: method("srt"), vtt: method("vtt") });
}

export function speechOf(remote: Remote): Pick<Jird.Model, "transcribe" | "speak" | "streamSpeech"> {
  return {
    transcribe: async (audio, options) => withSubtitles(await remote.call("transcribe", [audio], options)),
    speak: async (text, options) => audioFrom(await remote.call("speak", [text], options)),
    async *streamSpeech(text, options) {
      for await (const sound of remote.stream<Sound>("stream_speech", [text], options))
        yield audioFrom(sound);
    },
  };
}
