"""Reading a formula: its responses, fixed terms, constant terms and random bars.

Every column name is replaced by an alias such as ``_v0_`` before formulaic sees the text. So no
name is ever run as Python, and none can hide a transform or be hidden by one.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

from curvemix.errors import FormulaError, first_few, unknown_name

_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_TOKEN = re.compile(
    rf"""`(?P<quoted>[^`]+)`|Q\((?P<mark>["'])(?P<patsy>.+?)(?P=mark)\)|{_STRING}"""
    r"|(?P<word>[\w.\u0300-\u036f]+)(?P<use>\s*(?:\(|=(?!=)))?"
)
_IF_CONSTANT = (
    "In a long table, check that curve= names whole curves and not single rows; if the curves "
    "really are flat, name the column in from_long's functional=."
)
_ALIAS = re.compile(r"\b_v(\d+)_\b")
_NUMBER = re.compile(r"[\d.]+(e\d*)?")
_CONSTANT = re.compile(r"(?:const|c)\s*\( *\)")
_RESERVED = {"and", "or", "not", "in", "is", "if", "else", "None", "True", "False"}


@dataclass(frozen=True)
class Expression:
    """One factor of a term: a column, or Python code over columns."""

    name: str
    code: str | None  # None for a bare column
    aliases: tuple[tuple[str, str], ...]  # (alias in the code, column)

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(column for _, column in self.aliases)


Term = tuple[Expression, ...]  # a product; the empty one is the intercept


@dataclass(frozen=True)
class Bar:
    """Random terms on one grouping factor, which is the crossing of `groups`."""

    terms: tuple[Term, ...]
    groups: tuple[str, ...]
    correlated: bool


@dataclass(frozen=True)
class Formula:
    responses: tuple[str, ...]
    fixed: tuple[Term, ...]
    constant: tuple[Term, ...]
    bars: tuple[Bar, ...]

    @property
    def variables(self) -> tuple[str, ...]:
        """Every column that the right side reads."""
        terms = [*self.fixed, *(term for bar in self.bars for term in bar.terms)]
        names = [name for term in terms for factor in term for name in factor.variables]
        return tuple(dict.fromkeys(names + [name for bar in self.bars for name in bar.groups]))


def term_name(term: Term) -> str:
    return ":".join(factor.name for factor in term) or "Intercept"


def parse(formula: str, variables: Collection[str], covariates: Collection[str]) -> Formula:
    """Read `formula`, given the names of the functional variables and of the covariates."""
    if not isinstance(formula, str):
        raise FormulaError(
            f"The formula must be a string such as 'y ~ group', not {type(formula).__name__}."
        )
    if formula in variables:
        return Formula((formula,), ((),), (), ())
    return _read(formula, tuple(variables), tuple(covariates))


@lru_cache(maxsize=128)
def _read(formula: str, variables: tuple[str, ...], covariates: tuple[str, ...]) -> Formula:
    return _Reader(formula, variables, covariates).read()


def _outline(text: str) -> str:
    """Blank out strings and whatever is inside brackets, keeping positions."""
    depth, kept = 0, []
    for char in re.sub(_STRING, lambda match: "_" * len(match[0]), text):
        depth -= char in ")]}"
        kept.append(char if depth == 0 else " ")
        depth += char in "([{"
    return "".join(kept)


def _split(text: str, separator: str) -> list[str]:
    """Split outside brackets. Pieces and separators alternate."""
    cuts = [cut for match in re.finditer(separator, _outline(text)) for cut in match.span()]
    return [text[a:b].strip() for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]


class _Reader:
    def __init__(self, formula: str, variables: Collection[str], covariates: Collection[str]):
        self.formula, self.variables, self.covariates = formula, variables, covariates
        self.names: list[str] = []

    def error(self, problem: str) -> FormulaError:
        return FormulaError(f"Cannot read the formula {self.formula!r}. {problem}")

    def read(self) -> Formula:
        left, *rest = _split(_TOKEN.sub(self.hide, self.formula), "~")
        bare = re.sub(_STRING, "", "".join([left, *rest]))
        if any(bare.count(a) != bare.count(b) for a, b in ("()", "[]", "{}")) or "`" in bare:
            raise self.error("A bracket or backtick is not closed.")
        if len(rest) > 2 or not left or (rest and not rest[1]):
            raise self.error("Write it as 'response ~ terms', with one '~' ('y ~ 1' for a mean).")
        responses = self.responses(left)
        pieces = ["+", *_split(rest[1] if rest else "1", "[+-]")]
        if not pieces[-1]:
            raise self.error(f"A term is missing after the last {pieces[-2]!r}.")

        whole, varying = "1", "0"
        constant: list[Term] = []
        bars: list[Bar] = []
        for sign, piece in zip(pieces[::2], pieces[1::2], strict=True):
            outline, inner = _outline(piece), piece[piece.find("(") + 1 : -1]
            is_bar = re.fullmatch(r"\( *\)", outline) and "|" in _outline(inner)
            is_constant = _CONSTANT.fullmatch(outline)
            if (is_bar or is_constant) and sign == "-":
                raise self.error(f"{self.show(piece)} cannot be subtracted. Leave it out instead.")
            if is_bar:
                bars += self.bars(inner)
            elif is_constant:
                held = self.terms(f"0 + ({inner})") if inner.strip() else ()
                if not held:
                    raise self.error("const() needs a term inside, as in const(age).")
                constant += held
                whole += f" + ({inner})"
            else:
                whole += f" {sign} {piece}"
                varying += f" {sign} {piece}"

        fixed = self.terms(whole)
        if not fixed:
            raise self.error("It has no fixed terms. Keep the intercept or add a covariate.")
        free = [set(term) for term in self.terms(varying)] if constant else []
        for term in constant:
            if set(term) in free:
                raise self.error(
                    f"The term {term_name(term)!r} is both constant and varying over time. "
                    "Keep one: a varying coefficient already includes a constant."
                )
        return Formula(responses, fixed, tuple(constant), tuple(bars))

    def hide(self, match: re.Match[str]) -> str:
        """Replace a token that names a column by its alias."""
        word, use = match["word"], match["use"] or ""
        if word is None:
            name = match["quoted"] or match["patsy"]
            return match[0] if name is None else f" {self.alias(name)} "
        if word in _RESERVED or _NUMBER.fullmatch(word):
            return match[0]
        if not use and self.is_column(word):
            return self.alias(word)
        owner = word
        while use and (owner := owner.rpartition(".")[0]):  # a method, as in age.clip(0, 80)
            if self.is_column(owner) and owner not in ("np", "contr"):
                return self.alias(owner) + match[0][len(owner) :]
        return match[0]

    def is_column(self, name: str) -> bool:
        return name in self.covariates or name in self.variables

    def alias(self, name: str) -> str:
        if name not in self.names:
            self.names.append(name)
        return f"_v{self.names.index(name)}_"

    def column(self, word: str) -> str:
        match = _ALIAS.fullmatch(word)
        return self.names[int(match[1])] if match and int(match[1]) < len(self.names) else word

    def show(self, text: str) -> str:
        """Put the user's names back."""

        def spell(match: re.Match[str]) -> str:
            name = self.column(match[0])
            return name if re.fullmatch(r"(?!\d)[\w.]+", name) else f"`{name}`"

        return _ALIAS.sub(spell, text)

    def responses(self, left: str) -> tuple[str, ...]:
        names = []
        for piece in _split(left, r"\+")[::2]:
            name = self.column(piece)
            if name not in self.variables:  # spaces without backticks are unambiguous here
                name = _ALIAS.sub(lambda match: self.column(match[0]), piece)
            if name in self.variables:
                names.append(name)
            elif name in self.covariates:
                listed = first_few(map(repr, self.variables))
                raise FormulaError(
                    f"The response {name!r} is constant within every curve, so it is a covariate. "
                    + (f"Put a functional variable on the left: {listed}. " if listed else "")
                    + _IF_CONSTANT
                )
            elif _ALIAS.search(piece) and re.search(r"[-*/^:({]", piece):
                raise self.error(
                    f"The left side takes variable names only, not {self.show(piece)}. Make the "
                    "transformed variable with Curves.assign, and name it here."
                )
            elif not self.variables:
                raise FormulaError(
                    f"Unknown response {name!r}, and no column can be one: each is constant within "
                    f"every curve ({first_few(map(repr, self.covariates), 30)}). {_IF_CONSTANT}"
                )
            else:
                raise FormulaError(unknown_name("response", name, self.variables))
        if len(set(names)) < len(names):
            raise self.error("A response is named twice.")
        return tuple(names)

    def bars(self, text: str) -> list[Bar]:
        left, bar, *right = _split(text, r"\|\|?")
        place = f"({self.show(text.strip())})"
        if len(right) != 1 or not left:
            raise self.error(f"Write the random term {place} as (1 + slope | group).")
        terms = self.terms(left)
        if not terms:
            raise self.error(f"The random term {place} is empty. Give it a 1 or a slope.")
        groups: list[str] = []
        bars = []
        for level in right[0].split("/"):
            words = [word.strip() for word in level.split(":")]
            if not all(re.fullmatch(r"[\w.]+", word) for word in words):
                raise self.error(
                    f"In {place}, the grouping must be column names joined by '/' or ':'. "
                    "Give crossed factors a term each: (1 | a) + (1 | b)."
                )
            groups += map(self.column, words)
            bars.append(Bar(terms, tuple(dict.fromkeys(groups)), bar == "|"))
        return bars

    def terms(self, text: str) -> tuple[Term, ...]:
        import formulaic

        if "|" in _outline(text):
            raise self.error("A random term needs its own brackets: y ~ x + (1 | group).")
        try:
            parsed = formulaic.Formula(text)
            products = [[(f.expr, f.eval_method.value) for f in term.factors] for term in parsed]
        except Exception as error:
            reason = self.show(str(error).partition("\n")[0])
            if "|" in text:
                reason = "Add each random term on its own: y ~ x + (1 | group)."
            elif reason.startswith("Missing operator"):
                reason += " Join terms with +, and put backticks around a name with spaces."
            raise self.error(reason) from error
        return tuple(
            tuple(self.expression(*factor) for factor in product if factor != ("1", "literal"))
            for product in products
        )

    def expression(self, code: str, kind: str) -> Expression:
        if kind == "lookup":
            name = self.column(code)
            return Expression(name, None, ((code, name),))
        if re.match(r"(const|c)\(", code):
            raise self.error(
                "const() must wrap whole fixed terms: write const(a:b), not const(a):b."
            )
        aliases = {match[0]: self.column(match[0]) for match in _ALIAS.finditer(code)}
        if kind == "literal":
            raise self.error(f"To multiply a covariate by {code}, write I({code} * x).")
        return Expression(self.show(code), code, tuple(aliases.items()))
