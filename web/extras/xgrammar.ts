// The package is a classic script, though it says that it is a module: it leaves its names in a global.

import "@mlc-ai/web-xgrammar";

export const { GrammarCompiler, GrammarMatcher, TokenizerInfo } = (
  globalThis as unknown as { xgrammar: typeof import("@mlc-ai/web-xgrammar") }
).xgrammar;
