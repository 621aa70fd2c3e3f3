from concurrent.futures import ThreadPoolExecutor

import pytest

import samplerlab as sl
from samplerlab.analysis.grading.math_client import MathClient
from samplerlab.analysis.grading.parsing import latex


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expected", "same", "different"),
    [
        (r"$\frac{\sqrt{2}}{2}$", r"\frac{1}{\sqrt2}", r"\sqrt{2}"),
        (r"\frac{\pi}{4}", "0.785398", "0.78"),
        (r"$2^{k}-1$", "-1 + 2^k", "2^{k-1}"),
        ("x^2 + 2x + 1", "(x+1)^2", "(x-1)^2"),
        ("n(n-3)/2", r"\frac{n^2-3n}{2}", "n(n-3)"),
        ("2^(n-1)", r"\frac{2^n}{2}", "2^n-1"),
        ("$(1,1), (3,2)$", "(3, 2), (1, 1)", "(1,1), (2,3)"),
        ("$1,3,5$", "5, 3, 1", "1, 3"),
        ("$(3, 4)$", r"\left( 3, 4 \right)", "(4, 3)"),
        (r"(-\infty, 2]", r"x \le 2", r"(-\infty, 2)"),
        ("[0, 0.5]", r"\left[0, \frac12\right]", "[0, 1]"),
        ("$f(x)=x+1$", "f(x) = 1 + x", "f(x)=x"),
        ("y = 2x + 3", "y = 3 + 2x", "y = 2x - 3"),
        ("$k=3$", "3", "4"),
        ("$n$", "n", "n+1"),
        ("$12$,$30$", r"30 \text{ and } 12", "12"),
        (r"\frac{1 \pm \sqrt{5}}{2}", r"\frac{1-\sqrt5}{2}, \frac{1+\sqrt5}{2}", r"\frac{1+\sqrt5}{2}"),
        ("np.arcsin(2/3)", r"\arcsin\left(\frac{2}{3}\right)", r"\arcsin(1/3)"),
        ("2 n", "2n", "2"),
        ("$2 m$", r"m \cdot 2", "2"),
        (r"\frac{1}{2} g", r"\frac{g}{2}", r"\frac{1}{2} h"),
        (r"2 \sqrt{3}", r"\sqrt{12} \text{ cm}", r"\sqrt{3} \text{ cm}"),
        ("3 + 4i", "4i + 3", "3 - 4i"),
        (
            r"\begin{pmatrix} 1 \\ 1/2 \end{pmatrix}",
            r"\begin{pmatrix}1\\0.5\end{pmatrix}",
            r"\begin{pmatrix}1\\2\end{pmatrix}",
        ),
        (r"\sqrt{2} \times 10^{-9}", r"10^{-9}\sqrt{2}", r"1.0 \times 10^{-8}"),
        (r"So $v=\boxed{\sqrt{4 \pi G r^{2}}}$ at any radius.", r"\sqrt{4 G \pi r^2}", r"\sqrt{\pi G}"),
        (r"Hence $\boxed{-1./3}$, after 2 steps.", r"-\frac13", r"\frac13"),
        (r"It is $\boxed{7.5e7}$ years.", r"7.5 \times 10^7", "7.5"),
        (r"It is a \boxed{semiconductor} with 1 gap.", r"\text{semiconductor}", r"\text{metal}"),
        (r"$\{x | x > 0\}$", r"\{x|x>0\}", "x"),
        (r"\frac{L_{\odot}}{2} M", r"\frac{M L_\odot}{2}", r"M L_\odot"),
        (r"2\sqrt{3}", "2*sqrt(3)", "√3"),
    ],
)
def test_equivalent_forms_are_equal(expected, same, different):
    for template in ("We get \\boxed{%s}.", "So the answer is $%s$."):
        assert sl.grade(template % same, expected).verdict == "right"
        assert sl.grade(template % different, expected).verdict == "wrong"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "expected", "verdict"),
    [
        ("(x+1)^2", "x^2+2x+1", "right"),
        ("The answer is (x+1)^2, since it is a square.", "x^2+2x+1", "right"),
        ("We start from $x^2$. Therefore the count is \\(2n\\) for each $n$.", "$2 n$", "right"),
        ("Adding $2n$ and $1$, we get\n\\[\n2n + 1\n\\]", "$2 n$", "wrong"),
        ("The solutions are $x = 1$ and $x = 3$.", "$1,3$", "right"),
        ("So they are \\boxed{1} and \\boxed{3}.", "$1,3$", "right"),
        ("There are 2^(n-1) subsets.", "$2^{n-1}$", "right"),
        ("The answer is $2n$ or $3n$.", "$2n$", "wrong"),
        ("It is not $2n$.", "$2n$", "no answer found"),
        ("So we get \\boxed{2n", "$2n$", "no answer found"),
    ],
)
def test_expression_is_found_in_prose(output, expected, verdict):
    assert sl.grade(output, expected).verdict == verdict


@pytest.mark.slow
@pytest.mark.parametrize(
    "answer", ["9^9^9^9", "9^{9^{9^{9}}}", "(10^{10})!", "1e999999999", "{" * 400 + "1" + "}" * 400]
)
@pytest.mark.parametrize("expected", ["7", r"\sqrt{2}", "x+1"])
def test_huge_value_is_wrong_on_any_thread(answer, expected):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(sl.grade, f"\\boxed{{{answer}}}", expected).result().verdict == "wrong"


@pytest.mark.slow
def test_worker_restarts_after_a_timeout():
    client = MathClient()
    try:
        assert not client.verify_equality("(x+y+z+1)^{900}", "(x+y+z+2)^{900}", timeout_seconds=0.2)
        assert client.verify_equality("x+1", "1+x")
    finally:
        client.close()


@pytest.mark.slow
@pytest.mark.parametrize("template", ["%s", "\\text{%s}", "\\operatorname{%s}(1)", "x_{%s}+1"])
def test_answer_is_never_run_as_code(template, tmp_path):
    code = template % f"open('{tmp_path / 'created'}','w')"
    assert not sl.grade(f"\\boxed{{{code}}}", "x+1").right
    assert not list(tmp_path.iterdir())


def test_plain_answers_do_not_need_the_worker(monkeypatch):
    monkeypatch.setattr(latex, "verify_math", None)
    assert sl.grade(r"\boxed{\dfrac{3}{4}}", "0.75").right and sl.grade(r"\boxed{\left(x, y\right)}", "$(x,y)$").right
