"""What a figure shows."""

from matplotlib.text import Text


def words(figure):
    return "\n".join(text.get_text() for text in figure.findobj(Text))


def maps(figure):
    """The red and blue images, without the pictures of the input."""
    return [image for ax in figure.axes for image in ax.images if image.get_array().ndim == 2]
