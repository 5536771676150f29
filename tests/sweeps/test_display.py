"""Results show themselves briefly in a terminal, and as a table or figure in a notebook."""

import pytest
from matplotlib.figure import Figure
from sweeps.toy import DATA, Toy

import memsyn

CARD_NAME = "<b>$pcm$</b>"


@pytest.fixture(scope="module")
def results():
    axes = {"device": [memsyn.load_device("pcm", name=CARD_NAME), "hermes"], "sigma": [0, 0.1, 0.2]}
    data = memsyn.Dataset(
        "<i>toy</i>", DATA.train_images, DATA.train_labels, DATA.test_images, DATA.test_labels
    )
    return memsyn.sweep(Toy(), data, axes, trials=2)


def test_reprs_are_one_line(results):
    assert repr(results) == (
        "Results(network='toy', data='<i>toy</i>', axes=['device', 'sigma'], points=6, trials=2)"
    )
    result = memsyn.tolerance(Toy(), DATA, "sigma", target=0.6, values=[0, 0.1, 0.5], trials=36)
    assert (
        repr(result)
        == "Tolerance(parameter='sigma', limit=0.1, interval=(0.1, 0.5), target=0.6, chip_yield=0.9)"
    )


def test_notebook_html_shows_the_summary_with_text_escaped(results):
    html = results._repr_html_()
    assert "&lt;b&gt;$pcm$&lt;/b&gt;" in html and "&lt;i&gt;toy" in html
    assert "<b>" not in html and "<i>" not in html
    assert f"<td>{100 * results.summary().accuracy[1]:.1f}" in html


def test_plot_draws_the_means_against_the_first_numeric_axis(results):
    figure = results.plot()
    assert isinstance(figure, Figure) and figure._repr_png_().startswith(b"\x89PNG")
    curves = figure.axes[0].lines
    assert [list(curve.get_xdata()) for curve in curves] == [[0, 0.1, 0.2]] * 2
    assert list(curves[0].get_ydata()) == pytest.approx(list(100 * results.summary().accuracy[:3]))


def test_plot_takes_any_axis_and_refuses_other_names(results):
    assert results.plot("device").axes[0].get_xlabel() == "device"
    assert memsyn.sweep(Toy(), DATA, trials=1).plot().axes[0].get_xlabel() == "data"
    with pytest.raises(memsyn.MemsynError, match="did you mean 'sigma'"):
        results.plot("sigmma")
