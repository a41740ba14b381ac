"""The reprs of `Dataset`. They import `outlines` late, since that imports the subclasses."""


class Outlined:
    def __repr__(self) -> str:
        from aioloader.datasets.outlines import outline_of

        if (inherited := super().__repr__()) != object.__repr__(self):  # from a user's other base
            return inherited
        outline = outline_of(self)
        count = "" if outline.length is None else f", length {outline.length:,}"
        return f"<{outline.text()}{count}>"

    def _repr_html_(self) -> str:
        """What is known already: showing a dataset never opens or reads it."""
        from aioloader.datasets.outlines import outline_of

        return outline_of(self).html("dataset")
