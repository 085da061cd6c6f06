// xgrammar, for py/jird/text/grammar/masks.py.

import "@mlc-ai/web-xgrammar";
import type * as XGrammar from "@mlc-ai/web-xgrammar";

// The package is a classic script, though it says that it is a module: it leaves its names in a global.
const { xgrammar } = globalThis as unknown as { xgrammar: typeof XGrammar };
const GRAMMARS_KEPT = 4;

export class Vocabulary {
  #compiler: Promise<XGrammar.GrammarCompiler>;
  #compiled = new Map<string, XGrammar.CompiledGrammar>();

  /** `json` lists the tokens in the byte-level alphabet. One more is added, which stands for the end. */
  constructor(json: string) {
    const tokens: string[] = [...JSON.parse(json), ""];
    this.#compiler = (async () => {
      const { TokenizerInfo, GrammarCompiler } = xgrammar;
      const size = tokens.length;
      const info = await TokenizerInfo.createTokenizerInfo(tokens, "byte_level", false, size, size - 1);
      return GrammarCompiler.createGrammarCompiler(info, false).finally(() => info.dispose());
    })();
  }

  async matcher(ebnf: string): Promise<XGrammar.GrammarMatcher> {
    let compiled = this.#compiled.get(ebnf);
    if (!compiled) {
      const grammar = await xgrammar.Grammar.fromEBNF(ebnf);
      compiled = await (await this.#compiler).compileGrammar(grammar).finally(() => grammar.dispose());
    }
    this.#compiled.delete(ebnf); // The latest goes last.
    this.#compiled.set(ebnf, compiled);
    return xgrammar.GrammarMatcher.createGrammarMatcher(compiled).finally(() => this.#keep(GRAMMARS_KEPT));
  }

  async close(): Promise<void> {
    this.#keep(0);
    (await this.#compiler).dispose();
  }

  #keep(count: number): void {
    for (const [ebnf, compiled] of this.#compiled) {
      if (this.#compiled.size <= count) break;
      this.#compiled.delete(ebnf);
      compiled.dispose();
    }
  }
}
