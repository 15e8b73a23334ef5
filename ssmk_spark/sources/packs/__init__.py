"""Packs: files that hold many images, which are read where they lie.

    pack --index--> its members' names, labels and places --naming--> items, each with a `Member` for a reader

`tars`, `gzipped_tars`, `zips` and `tables` are the formats, and `members` is what they share. `listing` indexes an
input's packs, `naming` gives the members their ids and splits, and `addresses` finds a member again.
"""
