"""Shapes files, as `tilewright tune` reads them. On the CPU it lists the rows and tunes none."""

import pytest

from support.command import command, refusal

pytestmark = pytest.mark.host

PLAIN = 'batch,m,n,k,dtype,layout,epilogue\n2,16,4096,64,bf16,nt,"acc + c[m,n]"\n,8,24,32,,,\n'
ROWS = ["[1/2] 2 of 16x4096x64 bf16 nt acc + c[m,n]", "[2/2] 8x24x32 bf16 nn"]
SEMICOLONS = "batch;m;n;k;dtype;layout;epilogue\n2;16;4096;64;bf16;nt;acc + c[m,n]\n;8;24;32\n"

FORMS = {
    "plain": PLAIN.encode(),
    "mark and CRLF": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": PLAIN.replace("\n", "\r").encode(),
    "semicolons": SEMICOLONS.encode(),
    "tabs in UTF-16": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "capitals": PLAIN.upper().encode(),
    "long dtype": PLAIN.replace("bf16", "torch.bfloat16").encode(),
    "title and empty rows": ("Our shapes, v2\n\n" + PLAIN.replace("\n", "\n,,,\n\n")).encode(),
    "extra columns": "".join(f"é;{line}\n" for line in SEMICOLONS.splitlines()).encode("cp1252"),
    "spaces": SEMICOLONS.replace(";", " ; ").encode(),
    "no last newline": PLAIN.strip().encode(),
    "thousands": SEMICOLONS.replace("4096", "4.096").replace("64", "64,0").encode(),
    "exponents": PLAIN.replace("4096", "4.096E+03").replace("64", "6.40e1").encode(),
    "totals": (PLAIN + "Total,24,4120,96\n").encode(),
    "joined": (PLAIN.rpartition(",8")[0] + "# more\nK;N;M\n32;24;8\n").encode(),
}


def rows(content, *flags):
    printed = command("tune", "-", "--device", "cpu", *flags, input=content).stdout.decode()
    return [line.removesuffix(": nothing to tune on the CPU") for line in printed.splitlines()]


@pytest.mark.parametrize("form", FORMS)
def test_forms_that_spreadsheets_save(form):
    assert rows(FORMS[form]) == ROWS


def test_flags_fill_empty_cells():
    assert rows(PLAIN.encode(), "--dtype", "f16", "--layout", "tt") == [
        ROWS[0],
        "[2/2] 8x24x32 f16 tt",
    ]


def test_groups_gathers_and_scatters():
    content = b"""batch;m;n;k;Groups;Ragged;gather;scatter;ldd
        1;512;64;32;8;;1.024;4.096;72
        ;64;64;512;1;K
        2;16;8;8;;;;0
    """
    assert rows(content) == [
        "[1/3] 8 groups along m of 512x64x32 from 1024 rows into 4096 rows bf16 nn",
        "[2/3] 1 group along k of 64x64x512 bf16 nn",
        "[3/3] 2 of 16x8x8 into 0 rows bf16 nn",
    ]


def test_block_scales():
    content = b"m,n,k,A Block,b_block,b_scale\n8,64,256,1X128,128x128,E8M0\n8,64,256,,allx1,\n"
    assert rows(content) == [
        "[1/2] 8x64x256 bf16 nn, A scaled by 1x128, B scaled by 128x128",
        "[2/2] 8x64x256 bf16 nn, B scaled by allx1",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no line names the columns m, n and k"),
        ("m,n,k\n", "no rows"),
        ("m,n,k,M\n1,2,3,4\n", "line 1: two columns are called m"),
        ("m,n,k\n1,2,3\n1,2\n", "line 3: k is missing"),
        ("m,n,k,dtype,layout\n1,2,3,f16,nt\n1,2,40", "line 3 is cut short: the file ends after 3"),
        ("m,n,k,dtype,layout\n1,2,3,f16", "line 2 is cut short"),
        ("m,n,k\n1,2,4,096\n", "line 2 has more cells"),
        ("m,n,k\n1,2,4.000\n", "line 2: k takes a whole number such as 4096, not '4.000'"),
        ("m,n,k\n1,2,3.5\n", "not '3.5'"),
        ("m,n,k\n1,2,1.43E+04\n", "not '1.43E+04'"),
        ("m,n,k\n1..8,2,3\n", "not '1..8'"),
        ("m,n,k\n-1,2,3\n", "not '-1'"),
        ("m,n,k,dtype\n1,2,3,bf17\n", "line 2: dtype takes"),
        ("m,n,k,batch,groups\n4,2,3,2,8\n", "line 2: --groups takes the place of --batch"),
        ("m,n,k,groups\n4,2,3,1..8\n", "line 2: groups takes a whole number"),
        ("m,n,k,ragged\n4,2,3,k\n", "line 2: --ragged says"),
        ("m,n,k,a_block\n4,2,3,1x48\n", "line 2: 'a_block' is"),
        ("m,n,k,b_scale\n4,2,3,f32\n", "line 2: b_scale is a scale's dtype, so it needs b_block"),
        ("m,n,k,unaligned\n4,2,3,c\n", "line 2: unaligned takes"),
        ("m,n,k,lda\n4,2,3,2\n", "line 2: lda is 2"),
        ('m,n,k,epilogue\n1,2,3,"y = acc\ny"\n1,2,3,gleu(acc)\n', "line 4: "),
        ('m,n,k,epilogue\n1,2,3,"acc\n', "line 2: a quote is never closed"),
    ],
)
def test_mistakes_are_named_before_any_work(content, message):
    assert message in refusal("tune", "-", input=content.encode())


def test_what_is_ignored_is_told():
    content = "Our model\nname,m,n,k,dtpye,\n#1 up,1,2,3,f16\n,,,\ntotal,4,5,6\ndown,7,8,9,f16\n"
    done = command("tune", "-", "--device", "cpu", input=content.encode())
    assert done.stdout.startswith(b"[1/1] down, 7x8x9 bf16 nn")
    assert done.stderr.decode().splitlines()[:-1] == [
        "tilewright: line 1: ignored 'Our model', which comes before the header",
        "tilewright: line 2: ignored column 5, 'dtpye', whose name is unknown",
        "tilewright: line 2: ignored column 6, '', which has no name",
        "tilewright: line 3: ignored '#1 up,1,2,3,f16', as a comment",
        "tilewright: line 5: ignored 'total', as a row of totals",
    ]
    assert b"ignored" not in command("tune", "-", "--device", "cpu", input=PLAIN.encode()).stderr


def test_the_limits():
    header, row = b"m,n,k\n", b"1,1,1\n"
    assert len(rows(header + (row + b",,\n") * 9999)) == 9999
    for filler in (row, b"# ...\n"):
        message = refusal("tune", "-", input=header + filler * 2_500_000)
        assert "line 10001: a shapes file may have 10000 rows at most" in message
    assert "16 MiB at most" in refusal("tune", "-", input=header + row * 3_000_000)


def test_wrong_calls(tmp_path):
    assert "missing.csv" in refusal("tune", tmp_path / "missing.csv", status=1)
    assert "a shapes file" in refusal("tune")
    assert "ranges" in refusal("tune", "-m", "1..8", "-n", "8", "-k", "8")
    assert "--budget" in refusal("tune", "-", "--budget", "soon")
