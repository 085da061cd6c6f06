// xgrammar, for py/jird/text/grammar/masks.py.

import "@mlc-ai/web-xgrammar";
import type * as XGrammar from "@mlc-ai/web-xgrammar";

// The package is a classic script, though it says that it is a module: it leaves its names in a global.
const { xgrammar } = globalThis as unknown as { xgrammar: typeof XGrammar };
const GRAMMARS_KEPT = 4;

// Its first call starts its WebAssembly, and two first calls at once would start two.
(await xgrammar.Grammar.builtinJSONGrammar()).dispose();

export class Vocabulary {
  #compiler: XGrammar.GrammarCompiler | undefined;
  #compiled = new Map<string, XGrammar.CompiledGrammar>();

  /** `json` lists the tokens in the byte-level alphabet. One more is added, which stands for the end. */
  constructor(readonly json: string) {}

  async matcher(ebnf: string): Promise<XGrammar.GrammarMatcher> {
    let compiled = this.#compiled.get(ebnf);
    if (!compiled) {
      this.#compiler ??= await this.#start();
      const grammar = await xgrammar.Grammar.fromEBNF(ebnf);
      compiled = await this.#compiler.compileGrammar(grammar).finally(() => grammar.dispose());
    }
    this.#compiled.delete(ebnf); // The latest goes last.
    this.#compiled.set(ebnf, compiled);
    return xgrammar.GrammarMatcher.createGrammarMatcher(compiled).finally(() => this.#keep(GRAMMARS_KEPT));
  }

  close(): void {
    this.#keep(0);
    this.#compiler?.dispose();
  }

  async #start(): Promise<XGrammar.GrammarCompiler> {
    const tokens: string[] = [...JSON.parse(this.json), ""];
    const size = tokens.length;
    const info = await xgrammar.TokenizerInfo.createTokenizerInfo(
      tokens,
      "byte_level",
      false,
      size,
      size - 1,
    );
    return xgrammar.GrammarCompiler.createGrammarCompiler(info, false).finally(() => info.dispose());
  }

  #keep(count: number): void {
    for (const [ebnf, compiled] of this.#compiled) {
      if (this.#compiled.size <= count) break;
      this.#compiled.delete(ebnf);
      compiled.dispose();
    }
  }
}
