"""The files of single-cell and microbiome studies: AnnData, Cell Ranger, loom and BIOM."""
