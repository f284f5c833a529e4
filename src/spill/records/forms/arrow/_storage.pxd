# How an Arrow array keeps its values. `formats.py` says which format has which, and with what width.
cpdef enum Storage:
    NULLS, BITS, SIGNED, UNSIGNED, REALS
    # Bytes or text: between offsets, behind views of 16 bytes, or all of one size.
    SPANS, VIEWS, FIXED_SPANS
    FIELDS
    # The items of a child: between offsets, at offsets with sizes, or always as many.
    LISTS, LIST_VIEWS, FIXED_LISTS
