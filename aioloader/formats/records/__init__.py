"""Files of records, one after another. A format says only how to split and parse them."""
