"""The frame that `predict` and `missing_links` return."""

from html import escape

from kgelib.data.frames import PlainFrame


class PredictionFrame(PlainFrame):
    """A DataFrame that displays the sentences in `attrs["notes"]` below its rows."""

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self.attrs.get("notes", ())])

    def _repr_html_(self) -> str | None:
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.attrs.get("notes", ()))
        table = super()._repr_html_()
        return table and f'{table}<div class="tex2jax_ignore mathjax_ignore">{notes}</div>'
