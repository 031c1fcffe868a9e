"""The tables that a field's tools write, each known by its header or by a row that it adds."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from palm_dist.io.labels import numbered
from palm_dist.io.tables.cells import CellRows, NumberStyle, is_date, is_number, is_quantity
from palm_dist.io.tables.table import Table, typed_cells

_SIGNATURE_ROWS, _SIGNATURE_CELLS = 3, 7  # the most that a signature spans
_TELLING_CELLS = 3  # at the top of a column, to know it for one of numbers
_RANKS = "dkpcofgs"  # MetaPhlAn's, down to the species.
_LINEAGES = "taxonomy|consensus ?lineage"
# What BioMart, Salmon, RSEM, edgeR and their like put beside the samples.
_GENE_FACTS = (
    r"((ensembl|external|entrez|ncbi|hgnc|mgi|gene|transcript|exon|effective|percentage)[ _.]?)*"
    r"(id|name|symbol|entrez|gene|(bio)?type|description|length|width|strand|gc([ _.]?content)?"
    r"|chr(om(osome)?)?([ _.]name)?|seqnames|(start|end)([ _.]position)?)"
)
_QUALTRICS_RECORD = (
    r"status|ipaddress|progress|duration \(in seconds\)|finished|recipient\w+|externalreference"
    r"|location(lat|long)itude|distributionchannel|userlanguage|q_\w+score"
)
_UNASSIGNED_READS = (
    "(__)?(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"  # HTSeq's
    "|N_(unmapped|multimapping|noFeature|ambiguous)"  # STAR's
)


class RowFilter(NamedTuple):
    """The rows to keep, by a pattern for their first cell, and what the notes call the others."""

    kept: str
    others: str


def _genes(table: Table) -> RowFilter:
    return RowFilter(f"(?s)(?!({_UNASSIGNED_READS})$).*", "the counts of unassigned reads")


def _lowest_rank(table: Table) -> RowFilter | None:
    clades = pd.concat(block.iloc[:, 0].astype(str) for block in table.blocks([0]))
    ranks = set(clades.str.extract(r"(?:^|[|;]) ?([a-z])__[^|;]*$")[0])
    lowest = next((rank for rank in reversed(_RANKS) if rank in ranks), None)
    if lowest is None:
        return None
    return RowFilter(
        rf"(.*[|;] ?)?{lowest}__[^|;]*", f"every rank but {lowest}__, since ranks add up"
    )


def _first_cutoff(table: Table) -> RowFilter | None:
    """mothur lists the samples again for each distance at which it clustered."""
    if pd.concat(block.iloc[:, 1].dropna() for block in table.blocks([1])).is_unique:
        return None
    first = table.cells(0)[0]
    return RowFilter(re.escape(first), f"the rows whose label is not {first}")


class KnownLayout(NamedTuple):
    """How one tool lays out its table.

    Attributes
    ----------
    variables
        What its variables are, which names their axis.
    header, own_row
        Its signature: a pattern, in any case, for the start of its header, with tabs between the
        cells, or for a row further down.
    label_column
        The position of the column that labels the rows; None to judge it as in any table.
    annotations
        A pattern, in any case, for the columns that say something about a row and hold no data.
    rows
        Which rows hold data, if not all do.
    """

    name: str
    variables: str
    header: str | None = None
    own_row: str | None = None
    variables_in_rows: bool = True
    label_column: int | None = 0
    annotations: str | None = None
    rows: Callable[[Table], RowFilter | None] | None = None
    short_label: Callable[[str], str] | None = None


_GENES = KnownLayout("a table of genes", "gene", annotations=_GENE_FACTS)
KNOWN_LAYOUTS = (
    KnownLayout(
        "a QIIME table",
        "taxon",
        header=r"(#?(OTU|ASV)[ _.]?ID|#Feature[ _]?ID)\t",
        annotations=_LINEAGES,
    ),
    KnownLayout(
        "a mothur shared file",
        "taxon",
        header=r"label\tGroup\tnum[ _]?(Otu|ASV)s\t",
        variables_in_rows=False,
        label_column=1,
        annotations="label|num[ _]?(otu|asv)s",
        rows=_first_cutoff,
    ),
    KnownLayout(
        "a MetaPhlAn table",
        "taxon",
        header=r"#?clade[ _]name\t|ID\t.*\n(#SampleID.*\n)?[kd]__",
        annotations="ncbi[ _]tax[ _]id|clade_taxid",
        rows=_lowest_rank,
        short_label=lambda clade: re.split("[|;] ?", clade)[-1],
    ),
    KnownLayout(
        "featureCounts output",
        "gene",
        header=r"Geneid\tChr\tStart\tEnd\tStrand\tLength\t",
        annotations=_GENE_FACTS,
    ),
    KnownLayout("a GEO series matrix", "probe", header=r"ID_REF\t"),
    _GENES._replace(
        name="HTSeq counts", own_row='"?(__no_feature|alignment_not_unique)', rows=_genes
    ),
    _GENES._replace(name="STAR counts", own_row='"?N_(unmapped|noFeature)', rows=_genes),
    KnownLayout(
        "a Qualtrics export",
        "variable",
        header=r'.*\n.*\n\{"ImportId"',
        variables_in_rows=False,
        label_column=None,
        annotations=_QUALTRICS_RECORD,
    ),
)
# Tables from many tools, which only the names of their rows give away.
_ROW_NAMES = {
    r"(ASV|z?OTU)[ _.-]?\d+|[ACGT]{50,}": KnownLayout(
        "a table of taxa", "taxon", annotations=_LINEAGES
    ),
    r"ENS[A-Z]*G\d{11}[.\d]*": _GENES,
}
_BY_SAMPLE = _GENES._replace(name="a table with a column for each sample", variables="variable")
_GENE_HEADING = r"(gene|hugo|hgnc)s?[ _.]?(id|name|symbol)?"
_SAMPLE_NAME = r"sample[ _.-]?\d+|(GSM|[SED]RR)\d+|TCGA[-.].+"


def by_names(table: Table) -> KnownLayout | None:
    """The layout that the names of most rows give away or, failing that, the header does."""
    header, found = table.head.columns.astype(str), None
    are_samples = header.str.fullmatch(_SAMPLE_NAME, case=False).mean() > 0.5
    for position in (k for k, dtype in enumerate(table.head.dtypes) if dtype.kind == "O"):
        if (top := table.cells(position, _TELLING_CELLS)) and all(map(is_number, top)):
            continue  # a sheet's numbers are text too, in up to tens of thousands of columns
        cells = table.head.iloc[:, position].dropna().astype(str).str.strip()
        names = cells[cells.str.contains(r"\w")]
        for pattern, layout in _ROW_NAMES.items():
            if names.str.fullmatch(pattern, case=False).mean() > 0.5:
                return layout._replace(label_column=position)
        # A name that repeats is a property of a sample, such as the gene that was knocked out.
        if found or 2 * names.nunique() <= len(table.head) or any(map(is_quantity, top)):
            continue
        if re.fullmatch(_GENE_HEADING, header[position], re.IGNORECASE):
            found = _GENES._replace(label_column=position)
        elif are_samples and not any(map(is_date, top)):
            found = _BY_SAMPLE._replace(label_column=position)
    return found


def recognise(rows: CellRows, lines: Iterable[str]) -> tuple[KnownLayout | None, int | None]:
    """The layout of a sheet with these top `rows`, and its header's row, counted from 1.

    All its `lines` are read only if the header says nothing and the rows have names.
    """
    starts = ["\t".join(cell.strip() for cell in row[:_SIGNATURE_CELLS]) for row in rows]
    for number in range(len(starts)):
        text = "\n".join(starts[number : number + _SIGNATURE_ROWS])
        for layout in KNOWN_LAYOUTS:
            if layout.header and re.match(layout.header, text, re.IGNORECASE):
                return layout, number + 1
    names = [row[0] for row in rows if row and row[0]]
    if 2 * sum(is_number(name) or is_date(name) for name in names) >= len(names):
        return None, None
    signatures = [(re.compile(known.own_row), known) for known in KNOWN_LAYOUTS if known.own_row]
    found = (known for line in lines for own_row, known in signatures if own_row.match(line))
    return next(found, None), None


def without_other_rows(table: Table, layout: KnownLayout) -> Table:
    """`table` without the rows that hold no data, and with a note of what was recognised."""
    found = layout.rows and layout.rows(table)
    note = f"Recognised {table.name} as {layout.name}"
    if not found:
        return replace(table, notes=(f"{note}.", *table.notes))

    def blocks(text_columns: list[int]) -> Iterator[pd.DataFrame]:
        for block in table.blocks([0, *text_columns]):
            yield block[block.iloc[:, 0].astype(str).str.strip().str.fullmatch(found.kept)]

    note += f", and left out {found.others}."
    return replace(table, blocks=blocks, notes=(note, *table.notes))


def sample_annotations(rows: CellRows) -> pd.DataFrame:
    """GEO's `!Sample_` rows, by accession.

    `tissue: liver` gives a column `tissue` or, in the second channel, `tissue_ch2`. A field that
    a sample has twice becomes `tissue (2)`.
    """
    fields = [
        (row[0].removeprefix("!Sample_"), row[1:])
        for row in rows
        if row and row[0].startswith("!Sample_")
    ]
    accessions = dict(fields).get("geo_accession", [])
    samples: dict[str, list[tuple[str, str]]] = {accession: [] for accession in accessions}
    for name, cells in fields:
        channel = name.removeprefix("characteristics").removesuffix("_ch1")
        for sample, cell in zip(samples.values(), cells, strict=False):
            key, is_keyed, value = cell.partition(":")
            is_trait = is_keyed and name.startswith("characteristics")
            sample.append((key + channel, value.strip()) if is_trait else (name, cell))
    records = (np.array(pairs, object).T for pairs in samples.values())
    named = [dict(zip(numbered(keys)[0], values, strict=True)) for keys, values in records]
    return typed_cells(pd.DataFrame(named, [*samples]), NumberStyle())
