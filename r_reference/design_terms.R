# From a formula's tree to columns and hypotheses. design.R sources this.
#
# A node has a `kind`, a `value`, its `text`, and `arguments` and `keywords` that are nodes. A leaf
# is what the formula's own operators join: a column, or a function of columns.

# ---- Leaves -------------------------------------------------------------------------------------

# Text is sorted by Unicode, whatever the locale.
as_factor <- function(values) {
  if (is.character(values)) factor(values, sort(unique(values), method = "radix")) else factor(values)
}

declare <- function(x, contrasts = NULL, levels = NULL) {
  x <- if (is.null(levels)) as_factor(x) else factor(x, levels)
  if (is.null(contrasts)) return(x)
  coding <- contrasts(levels(x))
  structure(x, coding = unname(coding))
}

labels_as_text <- function(x) if (is.factor(x)) as.character(x) else x

FUNCTIONS <- c(
  mget(envir = asNamespace("stats"), inherits = TRUE, c(
    "+", "-", "*", "/", "^", "%%", "%/%", "==", "!=", "<", "<=", ">", ">=", "&", "|", "!", "%in%",
    ":", "(", "{", "c", "seq", "abs", "sign", "sqrt", "exp", "expm1", "log", "log2", "log10", "log1p",
    "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "floor", "ceiling", "trunc",
    "round", "plogis", "qlogis", "pnorm", "qnorm", "xor", "pmin", "pmax", "as.numeric", "as.double",
    "as.integer", "as.logical", "cbind", "scale", "mean", "median", "min", "max", "sum", "sd", "var",
    "quantile", "range", "rank", "ave", "poly", "cut", "droplevels", "contr.sum", "contr.helmert",
    "contr.poly", "contr.SAS"
  )),
  list(
    "**" = `^`, "[" = c, "I" = identity, "offset" = identity, "np.log" = log, "np.exp" = exp,
    "np.sqrt" = sqrt, "np.abs" = abs, "np.mean" = mean, "ns" = splines::ns, "bs" = splines::bs,
    "TRUE" = TRUE, "True" = TRUE, "T" = TRUE, "FALSE" = FALSE, "False" = FALSE, "F" = FALSE,
    "Inf" = Inf, "pi" = pi, "Sum" = stats::contr.sum, "Helmert" = stats::contr.helmert,
    "Poly" = stats::contr.poly, "C" = declare, "as.factor" = as_factor,
    "factor" = function(x, ...) factor(as_factor(x), ...),
    "ordered" = function(x, ...) declare(factor(as_factor(x), ...), stats::contr.poly),
    "relevel" = function(x, ref) stats::relevel(as_factor(x), ref),
    "interaction" = function(...) interaction(lapply(list(...), as_factor), drop = TRUE),
    "Treatment" = function(reference) function(levels) {
      stats::contr.treatment(levels, match(reference, levels))
    },
    "center" = function(x) x - mean(x),
    "dummy" = function(x, level) as.numeric(x == level),
    "ifelse" = function(test, yes, no) ifelse(test, labels_as_text(yes), labels_as_text(no)),
    "as.character" = function(x) if (is.factor(x)) as.character(x) else stop("spelt differently")
  )
)

evaluate <- function(node, columns) {
  if (node$kind == "literal") return(node$value)
  if (node$kind == "column") return(columns[[node$value]])
  known <- FUNCTIONS[[node$value]]
  if (is.null(known) || node$kind == "method") stop("R has no ", node$value)
  if (node$kind == "constant") return(known)
  do.call(known, lapply(c(unname(node$arguments), node$keywords), evaluate, columns), quote = TRUE)
}

columns_of <- function(node) {
  if (node$kind == "column") return(node$value)
  unique(unlist(lapply(c(node$arguments, node$keywords), columns_of), use.names = FALSE))
}

# ---- The formula --------------------------------------------------------------------------------

OPERATORS <- c("+" = "+", "-" = "-", "*" = "*", "/" = "/", ":" = ":", "%in%" = "%in%", "^" = "^",
               "**" = "^", "(" = "(", "|" = "|", "||" = "||")

# The tree as a call in which each leaf is a made-up name. `leaves` gets the node behind each.
as_terms <- function(node, leaves, grouping = FALSE) {
  if (node$kind == "literal") return(as.numeric(node$value))
  inner <- function(groupings = grouping) unname(Map(as_terms, node$arguments, list(leaves), groupings))
  if (node$kind == "operator" && node$value %in% names(OPERATORS)) {
    bar <- node$value %in% c("|", "||")
    return(as.call(c(as.name(OPERATORS[[node$value]]), inner(if (bar) c(FALSE, TRUE) else grouping))))
  }
  if (node$kind == "call" && node$value %in% c("const", "c")) return(as.call(c(quote(const), inner())))
  if (node$kind == "call" && grouping) return(Reduce(function(a, b) call(":", a, b), inner()))
  if (node$kind == "operator" && node$value == "{") node <- node$arguments[[1]]
  if (node$kind == "constant") node$kind <- "column"
  if (is_call(node, "ff")) node$shared <- new.env()
  if (is_call(node, "ff") && !is.null(node$python$functions$lags)) {
    parts <- lapply(seq_len(ncol(node$python$functions$matrix)), function(j) {
      as_leaf(c(replace(node, "text", sprintf("%s[%d]", node$text, j)), whole = node$text, part = j), leaves)
    })
    return(call("(", Reduce(function(a, b) call("+", a, b), parts)))
  }
  if (!is_call(node, "s") || is.null(node$keywords$by)) return(as_leaf(node, leaves))
  by <- as_terms(node$keywords$by, leaves)
  call("(", call("+", by, call(":", by, as_leaf(node, leaves))))
}

as_leaf <- function(node, leaves) {
  known <- Filter(function(name) leaves[[name]]$text == node$text, ls(leaves))
  name <- if (length(known)) known else sprintf("e%04d", length(leaves) + 1)
  leaves[[name]] <- node
  as.name(name)
}

one_sided <- function(right) stats::terms(stats::as.formula(call("~", right), baseenv()))

# Each term as the sorted names of its leaves. The intercept has none.
term_leaves <- function(model) {
  inside <- attr(model, "factors")
  lapply(seq_along(attr(model, "term.labels")), function(j) sort(rownames(inside)[inside[, j] > 0]))
}

used_leaves <- function(model) unique(unlist(term_leaves(model)))

split_formula <- function(right, leaves) {
  constant <- list()
  unwrap <- function(part) {
    if (!is.call(part)) return(part)
    if (identical(part[[1]], quote(const))) {
      held <- one_sided(call("+", 0, part[[2]]))
      constant <<- c(constant, term_leaves(held), if (attr(held, "intercept")) list(character()))
      part[[1]] <- as.name("(")
    }
    as.call(lapply(part, unwrap))
  }
  right <- unwrap(right)
  bars <- list()
  if (any(c("|", "||") %in% all.names(right))) {
    whole <- stats::as.formula(call("~", quote(y), right), baseenv())
    bars <- suppressWarnings(lme4::findbars(whole))
    right <- suppressWarnings(lme4::nobars(whole))[[3]]
  }
  offsets <- Filter(function(name) identical(leaves[[name]]$value, "offset") &&
                      leaves[[name]]$kind == "call", used_leaves(one_sided(right)))
  for (name in offsets) right <- call("-", right, as.name(name))
  if (list(character()) %in% constant) right <- call("+", right, 1)
  list(fixed = one_sided(right), constant = constant, bars = bars, offsets = offsets)
}

# ---- Columns ------------------------------------------------------------------------------------

# A leaf as model.matrix is to see it. Its column names say which level each stands for.
as_variable <- function(values) {
  if (is.numeric(values)) return(matrix(as.numeric(values), NROW(values)))
  coding <- attr(values, "coding")
  values <- as_factor(values)
  variable <- factor(as.integer(values), labels = paste0("L", seq_len(nlevels(values))))
  if (is.null(coding)) coding <- stats::contr.treatment(paste0("T", seq_len(nlevels(values))))
  attr(variable, "contrasts") <- coding
  structure(variable, labels = levels(values))
}

model_columns <- function(model, variables, size) {
  names <- all.vars(model)
  variables[setdiff(names, names(variables))] <- list(numeric(size))
  frame <- structure(variables[names], names = names, row.names = seq_len(size),
                     class = "data.frame", terms = model)
  stats::model.matrix(model, frame)
}

code_terms <- function(model, coder) {
  variables <- sapply(used_leaves(model), simplify = FALSE, function(name) {
    as_variable(if (name %in% coder$varying) rep(1, coder$size) else coder$values[[name]])
  })
  x <- model_columns(model, variables, coder$size)
  labels <- vapply(strsplit(colnames(x), ":"), FUN.VALUE = "", function(parts) {
    paste(vapply(parts, part_label, "", variables, coder), collapse = "\n")
  })
  list(model = model, variables = variables, x = x, labels = labels,
       term = c(list(character()), term_leaves(model))[attr(x, "assign") + 1])
}

# What a column's name must contain for one of its factors. R and Python spell fractions and
# logicals differently, so only text and whole numbers count as levels.
part_label <- function(part, variables, coder) {
  if (part == "(Intercept)") return("Intercept")
  name <- substr(part, 1, 5)
  node <- coder$leaves[[name]]
  text <- if (node$kind == "column") node$value else node$text
  if (!substr(part, 6, 6) %in% c("L", "T")) return(text)
  level <- attr(variables[[name]], "labels")[as.integer(substring(part, 7))]
  opening <- paste0(text, if (substr(part, 6, 6) == "T") "[T." else "[", level)
  if (!is.null(attr(coder$values[[name]], "coding"))) return(text)
  if (level %in% coder$labels) paste0(opening, "]") else if (grepl("^-?[0-9]+$", level)) opening else text
}

# R's columns in the order of Python's, which are `ours$x`, with the leaves' texts in `ours$terms`.
# `map` takes the former to the latter, and `surplus` counts the dimensions that only one side has.
in_order <- function(coded, ours, coder) {
  x <- do.call(cbind, c(list(matrix(0, coder$size, 0)), lapply(coded, `[[`, "x")))
  terms <- unlist(lapply(coded, `[[`, "term"), recursive = FALSE)
  block <- rep(seq_along(coded), vapply(coded, function(own) ncol(own$x), 0))
  labels <- unlist(lapply(coded, `[[`, "labels"))
  texts <- vapply(as.list(coder$leaves), `[[`, "", "text")
  wanted <- lapply(unname(ours$terms), function(own) {
    sort(as.character(names(texts))[texts %in% unlist(own)])
  })
  channel <- function(terms) lapply(terms, intersect, coder$varying)
  spans <- lapply(unique(channel(terms)), function(own) which(channel(terms) %in% list(own)))
  ranks <- vapply(spans, FUN.VALUE = 0, function(own) qr(x[, own, drop = FALSE], tol = 1e-11)$rank)
  map <- matrix(0, ncol(x), length(wanted))
  found <- rep(NA_integer_, length(wanted))
  for (j in seq_along(wanted)[nrow(ours$x) == nrow(x)]) {
    candidates <- which(terms %in% wanted[j])
    if (!length(candidates)) next
    distances <- colSums(abs(x[, candidates, drop = FALSE] - ours$x[, j]))
    own <- match(channel(wanted[j]), unique(channel(terms)))
    if (ranks[own] == length(spans[[own]]) || min(distances) <= 1e-9 * sum(abs(ours$x[, j]))) {
      found[j] <- candidates[which.min(distances)]
      map[found[j], j] <- 1
    } else {
      map[spans[[own]], j] <- qr.coef(qr(x[, spans[[own]], drop = FALSE]), ours$x[, j])
    }
  }
  map[is.na(map)] <- 0
  redundant <- sum(ranks) < ncol(x)
  list(x = unname(x %*% map), along = along_terms(wanted, coder), varies = lengths(channel(wanted)) > 0,
       map = map, term = wanted, coded = coded,
       labels = if (redundant) character(length(found)) else ifelse(is.na(found), "", labels[found]),
       block = if (redundant) NA * found else match(block[found], unique(block[found])),
       surplus = abs(sum(ranks) - length(wanted)))
}

# (points x terms) the products of their predictors that are curves; NULL if they have none.
along_terms <- function(terms, coder) {
  channels <- lapply(terms, intersect, coder$varying)
  if (length(unlist(channels))) do.call(cbind, lapply(channels, function(own) Reduce(`*`, coder$values[own], 1)))
}

# ---- Hypotheses ---------------------------------------------------------------------------------

# A term's effects, as rows on R's columns: differences along its own factors, with other factors
# averaged equally and other numbers at their means. Past 28 pairs, each level less the mean.
type_three <- function(term, coded, coder) {
  variables <- coded$variables
  sizes <- vapply(variables, function(own) if (is.factor(own)) nlevels(own) else ncol(own), 0)
  # Levels, and bases whose columns sum to 1, hold a constant.
  labelled <- names(Filter(isTRUE, Map(variables, names(variables), f = function(own, name) {
    is.factor(own) || (ncol(own) > 1 && all(abs(rowSums(own) - 1) < 1e-10))
  })))
  means <- Map(variables, names(variables), f = function(own, name) {
    if (name %in% coder$varying) return(rbind(attr(coder$values[[name]], "mean")))
    if (is.factor(own)) return(rbind(rep(1 / nlevels(own), nlevels(own))))
    rbind(colMeans(if (is.null(coder$weights)) own else coder$weights * own))
  })
  do.call(rbind, lapply(lowest_effects(term, unique(coded$term), labelled), function(effect) {
    compared <- intersect(effect, labelled)
    pairwise <- prod(choose(sizes[compared], 2)) <= 28
    weights <- replace(means, term, lapply(sizes[term], diag))
    weights[compared] <- lapply(sizes[compared], function(size) {
      if (!pairwise) return(diag(size) - 1 / size)
      t(utils::combn(size, 2, function(pair) replace(numeric(size), pair, c(-1, 1))))
    })
    cases <- expand.grid(lapply(weights[term], function(own) seq_len(nrow(own))))
    do.call(cbind, lapply(unique(coded$term), function(other) {
      own <- which(coded$term %in% list(other))
      if (!all(effect %in% other)) return(matrix(0, nrow(cases), length(own)))
      rows <- matrix(1, nrow(cases))
      for (name in other) {
        these <- weights[[name]][if (name %in% term) cases[[name]] else rep(1, nrow(cases)), , drop = FALSE]
        rows <- do.call(cbind, lapply(seq_len(ncol(these)), function(k) rows * these[, k]))
      }
      rows %*% unit_columns(coded, other, sizes)[, own, drop = FALSE]
    }))
  }))
}

# The smallest sets of a term's leaves whose effect no lower term holds.
lowest_effects <- function(term, terms, labelled) {
  effects <- function(own) {
    sets <- list(setdiff(own, labelled))
    for (name in intersect(own, labelled)) sets <- c(sets, lapply(sets, function(set) sort(c(set, name))))
    sets
  }
  lower <- Filter(function(own) all(own %in% term) && length(own) < length(term), terms)
  added <- setdiff(effects(term), c(list(character()), unlist(lapply(lower, effects), FALSE)))
  Filter(function(set) !any(vapply(setdiff(added, list(set)), function(own) all(own %in% set), NA)), added)
}

# The columns at every combination of some leaves' levels, or of a unit of their numbers.
unit_columns <- function(coded, names, sizes) {
  grid <- expand.grid(lapply(sizes[names], seq_len))
  variables <- Map(coded$variables, names(coded$variables), f = function(own, name) {
    place <- if (name %in% names) grid[[name]] else rep(1, nrow(grid))
    if (is.factor(own)) own[match(place, as.integer(own))] else diag(ncol(own))[place, , drop = FALSE]
  })
  model_columns(coded$model, variables, nrow(grid))
}
