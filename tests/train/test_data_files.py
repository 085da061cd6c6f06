"""Training data as people save it."""

import asyncio
import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_files import TEXTS, docx, parquet, pdf, xlsx, zipped
from jird import RequestError
from jird.documents.tables import read_table
from jird.train.data import DataError, describe_data, read_corpus, split

RECORDS = [{"id": index, "text": text, "label": "story"} for index, text in enumerate(TEXTS)]
CHAT = [{"role": "user", "content": "Who digs?"}, {"role": "assistant", "content": "The jird, Zoë."}]


@pytest.fixture
def read(tmp_path):
    def read(name, data, column=None, how=read_corpus):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return asyncio.run(how(tmp_path / name, column))

    return read


def table(rows, delimiter=",", **options):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, **options).writerows(rows)
    return buffer.getvalue()


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


ROWS = [list(record.values()) for record in RECORDS]
HEADER = ["id", "text", "label"]
PUPILS, FORM = ["Pupil", "Mark", "What they wrote"], ["When", "Who", "What did you learn this week?"]
WORK = [
    [name, mark, text]
    for name, (mark, text) in zip(["Ada L", "Bo", "Cy", "Di"], enumerate(TEXTS), strict=True)
]
SAME_TEXTS = {
    "clean.csv": table([HEADER, *ROWS]),
    "bom.CSV": "\ufeff" + table([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "semicolons.csv": table([HEADER, *ROWS], ";"),
    "hint.csv": "sep=|\r\n" + table([HEADER, *ROWS], "|"),
    "utf16.tsv": table([HEADER, *ROWS], "\t").encode("utf-16"),
    "blank.csv": table([[], HEADER, ROWS[0], ["", "", ""], [], *ROWS[1:], ["", "", ""]]),
    "title.csv": table([["Tales, collected"], ["Saved by", "Zoë"], [], HEADER, *ROWS], ";"),
    "padded-title.csv": table([["Tales", "", ""], ["Nr", "Erzählung", "Art"], *ROWS], ";"),
    "notes.csv": "# Exported today\n# by Zoë\n" + table([["Nr", "Tale"], *enumerate(TEXTS)]),
    "spaced.csv": table([["ID", " Text ", "Label", ""], *([*row, ""] for row in ROWS)]),
    "pandas.csv": table([["", "tale", "label"], *ROWS]),
    "headless.csv": table(ROWS),
    "pasted.csv": table([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "column.csv": table(zip(["text", *TEXTS])),
    "column-semicolons.csv": table(zip(["Text", *TEXTS]), ";"),
    "bare-column.csv": table(zip(TEXTS)),
    "known-title.csv": table([["Story", "", ""], PUPILS, *WORK], ";"),
    "bare-known-title.csv": table([["Story"], PUPILS, *WORK], ";"),
    "known-title-headless.csv": table([["Story", "", ""], *WORK], ";"),
    "full-title.csv": table([["Saved by", "Zoë"], ["label", "text"], *(["a", text] for text in TEXTS)]),
    "known-label.csv": table([*([text, "Story"] for text in TEXTS)]),
    "known-number.csv": table([["Article", "Description"], *enumerate(TEXTS)]),
    "form.csv": table([FORM, *([f"2026/03/0{1 + n} 9:15:00 AM CET", a, c] for a, n, c in WORK)], ";"),
    "question.csv": table([["Who", "What did you learn this week?"], *(row[::2] for row in WORK)]),
    "sheet.xlsx": xlsx(
        {"Week 1": [["Story"], [], PUPILS, *WORK], "Marks": [["a", "b"], [1, 2]], "Empty": []}
    ),
    "records.json": json.dumps(RECORDS, indent=2),
    "texts.json": json.dumps(TEXTS),
    "wrapped.json": json.dumps({"version": "1", "data": RECORDS}),
    "columns.json": json.dumps({"id": [1, 2, 3, 4], "text": TEXTS}),
    "lines.json": lines(RECORDS),
    "records.jsonl": "\ufeff" + lines([*RECORDS, {"text": None}]).replace("\n", "\r\n\r\n"),
    "texts.jsonl": lines(TEXTS),
    "folder.zip": zipped(
        {"b/1.txt": TEXTS[1], "a.md": TEXTS[0], "c.zip": zipped({"x.jsonl": lines(RECORDS[2:])})}
        | {"b/": "", "b/empty.txt": "", "photo.png": b"\x89PNG", "__MACOSX/._a.md": b"\0\5", ".DS_Store": "x"}
    ),
}


@pytest.mark.parametrize("name", SAME_TEXTS)
def test_every_way_to_save_the_texts_gives_them_back(read, name):
    assert read(name, SAME_TEXTS[name]).texts == TEXTS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_text_file_is_one_document(read, encoding, newline):
    text = "\n\n".join(TEXTS)
    assert read("tale.txt", (text + "\n").replace("\n", newline).encode(encoding)).texts == [text]


def test_documents_and_parquet(read):
    assert read("tale.pdf", pdf(TEXTS)).texts == ["\n\n".join(TEXTS)]
    assert read("tale.docx", docx(texts := [*TEXTS, "<b> & co"])).texts == ["\n\n".join(texts)]
    for compression in ("snappy", "zstd", "gzip"):
        assert (
            read("tales.parquet", parquet(RECORDS, compression=compression, row_group_size=3)).texts == TEXTS
        )
    assert read("chats.parquet", parquet([{"messages": CHAT}] * 2)).chats == [CHAT] * 2


ASKED, ANSWER = (message["content"] for message in CHAT)
SHAREGPT = [{"from": "human", "value": ASKED}, {"from": "gpt", "value": ANSWER}]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    "row",
    [
        CHAT,
        {"id": "a", "messages": CHAT},
        {"conversations": SHAREGPT},
        {"prompt": ASKED, "completion": ANSWER},
        {"prompt": CHAT[:1], "completion": CHAT[1:]},
        {"instruction": ASKED, "input": "", "output": ANSWER, "text": "both"},
        {"Questions": ASKED, "Answers": ANSWER},
        {"prompt": ASKED, "chosen": ANSWER, "rejected": "A much longer answer, which nobody liked at all."},
        {"prompt": ASKED, "chosen": CHAT, "rejected": CHAT[:1]},
        {"chosen": CHAT, "rejected": CHAT[:1]},
        {"messages": json.dumps(CHAT)},
    ],
)
def test_every_shape_of_chat(read, row, count):
    assert read("chats.jsonl", lines([row] * count)).chats == [CHAT] * count
    assert read("chats.json", json.dumps([row] * count)).chats == [CHAT] * count


def test_the_column_can_be_chosen(read):
    data = table([["Question", "Answer"], [ASKED, ANSWER], ["No answer?", ""]], ";")
    corpus = read("quiz.csv", data)
    assert corpus.chats == [CHAT]
    assert (corpus.files[0].column, corpus.files[0].skipped[-2:]) == ("Question and Answer", "1.")
    assert read("quiz.csv", data, "answer").texts == [ANSWER]

    data = table([["English", "German"], ["Good morning.", "Guten Morgen."]])
    (file,) = read("pairs.csv", data, how=describe_data)
    assert file.columns == ("English", "German")
    assert "unclear which column" in file.problem
    assert read("pairs.csv", data, "German").texts == ["Guten Morgen."]
    with pytest.raises(DataError, match=r"no column 'French'. Choose one of 'English', 'German'"):
        read("pairs.csv", data, "French")


def test_each_row_is_read_by_its_own_columns(read):
    rows = [{"messages": CHAT}, {"question": ASKED, "answer": 4}, {"text": "Hi"}, {"question": "And?"}]
    corpus = read("mixed.jsonl", lines(rows))
    assert corpus.texts == ["Hi"] and corpus.chats == [CHAT, [CHAT[0], {"role": "assistant", "content": "4"}]]
    assert corpus.files[0].column == "messages, question and answer, text"


def test_what_is_guessed_or_left_out_is_told(read):
    assert read("clean.csv", SAME_TEXTS["clean.csv"]).notices == []
    assert read("a.csv", SAME_TEXTS["known-title.csv"]).notices == ["a.csv is read from What they wrote."]
    row = {"prompt": ASKED, "chosen": ANSWER, "rejected": "Nobody digs."}
    assert read("a.json", lines([row])).notices == [
        "a.json is read from prompt and chosen. Not used: rejected."
    ]


def test_columns_are_chosen_for_each_file(tmp_path):
    (tmp_path / "quiz.csv").write_text(table([["Frage", "Antwort"], [ASKED, ANSWER]], ";"), "utf-8")
    (tmp_path / "tales.json").write_text(json.dumps(RECORDS))
    sheets = {"A": [["English", "German"], ["Good day.", "Guten Tag."]], "B": [["x", "y"], ["a", "b"]]}
    (tmp_path / "words.xlsx").write_bytes(xlsx(sheets))
    quiz, _, _ = files = sorted(tmp_path.iterdir())
    pair, words = ("Frage", "Antwort"), {"words.xlsx/A": "German", "words.xlsx/B": []}
    for column in ({"quiz.csv": pair}, {quiz: pair}, {"*": pair}):
        corpus = asyncio.run(read_corpus(files, column | words))
        assert (corpus.chats, corpus.texts) == ([CHAT], [*TEXTS, "Guten Tag."])
    assert asyncio.run(read_corpus(files[:2], "Antwort")).texts == [ANSWER, *TEXTS]
    with pytest.raises(DataError, match=r"chosen for 'quiz.txt', and the data has no such file"):
        asyncio.run(read_corpus(files[1:2], {"quiz.txt": pair}))
    with pytest.raises(RequestError, match="column must be"):
        asyncio.run(read_corpus(files, ["a", "b", "c"]))


def test_sharegpts_tool_calls(read):
    call, tool = {"name": "add", "arguments": {"a": 1}}, {"name": "add", "description": "Adds."}
    turns = [{"from": "function_call", "value": json.dumps(call)}, {"from": "observation", "value": "2"}]
    row = {"conversations": [SHAREGPT[0], *turns, SHAREGPT[1]], "system": "Hi.", "tools": json.dumps([tool])}
    (chat,) = read("tools.json", json.dumps([row])).chats
    assert chat.tools == [{"type": "function", "function": tool}]
    assert chat == [
        {"role": "system", "content": "Hi."},
        CHAT[0],
        {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": call}]},
        {"role": "tool", "content": "2"},
        CHAT[1],
    ]


def test_source_files_are_texts(read):
    code = "def dig():\n    return '<b>'"
    assert read("dig.py", code).texts == read("Makefile", code).texts == [code]
    corpus = read("repo.zip", zipped({"dig.py": code, "film.ts": b"G\xff\0", "data.bin": code}))
    assert corpus.texts == [code] and [bool(file.skipped) for file in corpus.files] == [True, False, True]


def test_arrays_are_not_learned_in_their_printed_form():
    for data in (
        [np.array(TEXTS)],
        [{"text": np.array(TEXTS)}],
        [{"text": text} for text in np.array(TEXTS)],
    ):
        assert asyncio.run(read_corpus(data)).texts == TEXTS
    assert asyncio.run(read_corpus([{"messages": np.array(CHAT)}])).chats == [CHAT]
    numbers = np.arange(6.0)
    for data in (numbers, [numbers], [numbers] * 2, [numbers.reshape(2, 3)], [{"text": numbers}], [b"Hi"]):
        with pytest.raises(RequestError):
            asyncio.run(read_corpus(data))


def test_one_record_is_not_mistaken_for_its_lists(read):
    assert read("one.json", json.dumps({"tale": TEXTS[0], "tags": ["desert", "short"]})).texts == TEXTS[:1]
    assert read("one.json", json.dumps({"text": "Hi", "tags": ["desert", "short"]})).texts == ["Hi"]


def test_tabs_with_quotes_left_as_they_are(read):
    texts = ['"Dig," it said.', 'A 5" hole.']
    assert read("raw.tsv", "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts)).texts == texts


REFUSED = {
    "latin.csv": ("id,text\n1,Grüße".encode("cp1252"), "line 2 is not UTF-8"),
    "ragged.csv": ("id,text\n1,a\n2,b, c\n", "line 3 has 3 cells, and the header has 2"),
    "quote.csv": ('id,text\n1,a\n2,"b\n3,c\n', "line 3 has a stray quote"),
    "cut.jsonl": ('{"text": "a"}\n{"text": "b', "not valid JSON .*line 2"),
    "deep.json": ("[" * 200_000, "nested more than 200 deep"),
    "half.jsonl": ('"a"\n"\\ud83d"', "row 2, the text holds half of a character"),
    "numbers.json": ('[{"x": 1}]', "no column holds text"),
    "role.jsonl": (lines([CHAT, [*CHAT, {"role": "user"}]]), r'row 2, messages\[2\] needs a "content"'),
    "unanswered.json": (json.dumps(CHAT[:1]), "no chat with an assistant's answer"),
    "empty.txt": (" \n", "holds no text"),
    "binary.txt": (b"abcd\0\0", "NUL bytes"),
    "sheet.xlsx": (b"PK", "damaged"),
    "sheet.xls": (b"\xd0\xcf\x11\xe0", "does not read .xls files. Save it as .xlsx"),
    "array.npy": (b"\x93NUMPY\1\0", "does not read this kind of file"),
    "numbers.csv": ("x;y;when\n1,5;2e-3;2026-03-01\n-4;NaN;3 March 2026\n", "table of numbers"),
    "column.csv": ("1\n22\n333\n", "table of numbers"),
    "list.json": ("[1, 2.5]", "holds numbers"),
    "flowers.csv": ("length,species\n5.1,setosa\n4.9,virginica\n", "unclear which column"),
    "long-answers.csv": (f"Frage;Antwort\nWer gräbt?;{TEXTS[0]}\n", "or two for a question and its answer"),
    "short-answers.csv": ("Frage;Antwort\nWer gräbt im Sand der Wüste?;Zoë\n", "unclear which column"),
    "answers.jsonl": (lines([{"question": ASKED, "answer": ["a", "b"]}] * 2), "neither a text nor"),
    "mixed.jsonl": (
        lines([{"messages": CHAT}, {"Frage": ASKED, "Antwort": ANSWER}]),
        "others have 'Antwort'",
    ),
    "call.jsonl": (lines([[*SHAREGPT, {"from": "function_call", "value": "add(1)"}]]), "not valid JSON"),
    "cut.zip": (zipped({"a.txt": "a"})[:-9], "damaged"),
    "deep.zip": (zipped({"b.zip": zipped({"c.zip": zipped({"d.txt": "d"})})}), "nested more than 2 deep"),
    "old.docx": (b"\xd0\xcf\x11\xe0", "not a .docx file"),
    "other.docx": (zipped({"a.txt": "a"}), "cannot be read as a Word document"),
    "page.pdf": ("<html>", "cannot be read as a PDF"),
    "cut.parquet": (b"PAR1 and then", "cut short"),
    "damaged.parquet": (b"PAR1 and then PAR1", "cannot be read as a Parquet file"),
    "speaker.json": (json.dumps([{"role": "Zoë", "content": "Hi"}, *CHAT]), "has the role 'Zoë'"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(read, name):
    data, cause = REFUSED[name]
    with pytest.raises(DataError, match=f"^{name}.*{cause}"):
        read(name, data)


def test_scans_and_locked_pdfs(read):
    with pytest.raises(DataError, match="OCR"):
        read("scan.pdf", pdf([""]))
    with pytest.raises(DataError, match="password"):
        read("locked.pdf", pdf(TEXTS, password="secret"))


def test_too_much_is_refused_packed_or_not(read, monkeypatch):
    monkeypatch.setattr("jird.train.data.corpus.MAX_BYTES", 5000)
    long = "a" * 6000
    packed = parquet([{"text": long}], compression="zstd", write_statistics=False)
    for name, data in {"long.txt": long, "long.zip": zipped({"a.txt": long}), "long.parquet": packed}.items():
        with pytest.raises(DataError, match=f"With {name}, the data is past the limit"):
            read(name, data)


def test_folders_and_rows_given_in_code(tmp_path):
    for name, text in {"b.txt": "b", "a.md": "a", ".hidden.txt": "no", "~$a.docx": "", "c.png": "no"}.items():
        (tmp_path / name).write_text(text)
    corpus = asyncio.run(read_corpus([tmp_path, {"text": "c"}, CHAT]))
    assert (corpus.texts, corpus.chats) == (["a", "b", "c"], [CHAT])
    assert [file.name.split("/")[-1] for file in corpus.files if file.skipped] == ["c.png"]
    with pytest.raises(DataError, match="no file or folder 'Once upon a time'"):
        asyncio.run(read_corpus("Once upon a time"))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(st.text('ab ,;|\t"\n', max_size=12).map(lambda text: f"A{text}."), min_size=1, max_size=6),
    st.sampled_from(",;|\t"),
    st.booleans(),
)
def test_whatever_the_csv_module_writes_is_read(texts, delimiter, titled):
    rows = [["Title"]] * titled + [["id", "text"], *enumerate(texts)]
    assert [row["text"] for row in read_table(table(rows, delimiter), {"text"}, ",")] == texts


def test_validation_is_split_by_document():
    documents = [f"{index:03}" * (1 + index % 7) for index in range(200)]
    training, held = split(documents, 0.1, seed=1)
    assert sorted(training + held) == documents
    assert sum(map(len, held)) == pytest.approx(0.1 * sum(map(len, documents)), rel=0.1)
    assert split(documents, 0.1, seed=1)[1] == held != split(documents, 0.1, seed=2)[1]
    assert split(documents, 0, seed=1) == (documents, [])


def test_a_lone_or_dominant_document_is_split_by_position():
    book = list(range(100))
    assert split([book], 0.1, seed=0) == ([book[:90]], [book[90:]])
    assert split([[7], book[:99]], 0.1, seed=0) == ([book[:90]], [[7], book[90:99]])
    assert split([book], 0.1, seed=0, whole=True) == ([book], [])
