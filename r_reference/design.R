# R's own design, from the user's table and formula. A model's file sources this one and calls
#
#   design <- make_design(table)
#
# with the `table` that `table_for_r` in curvemix/regression/in_r/design.py gives. `describe_design`
# returns what `pairs` there judges. lme4 is needed only for random terms.
#
# The formula arrives as a tree, and no text is ever parsed. Columns and terms get made-up names,
# and only the functions in FUNCTIONS can be called. `terms` expands the operators, `model.matrix`
# codes the columns, and lme4 reads the bars. Python's columns serve only to put R's in the same
# order; and, where R's are redundant, to choose among the same span.
#
# Value of `make_design`
#   rows       the curves used, counted from 1.
#   curve, t   for each point used, its curve among those used, and its time.
#   y          (points x responses).
#   offset, trials   for each point, or NULL.
#   weights    for each curve used, with a mean of 1; or NULL.
#   x          (curves x p) fixed columns, in which a predictor that is a curve counts as 1.
#   along      NULL, or the (points x p) values of those predictors; see `point_columns`.
#   pulled     NULL, or the `pulled_columns` of design_surfaces.R.
#   constant   for each column: is its coefficient constant over time?
#   terms      for each term, list(differences, constant), as inference.R wants them.
#   random     for each grouping factor, in Python's order: `groups`, numbered as they first appear;
#              `x` and `along` of its columns; and `block`, equal for columns that are correlated.
#   unit       each curve's independent unit, numbered likewise.
#   borrowed   the expressions that R could not evaluate, and whose values are Python's.

source("design_terms.R", local = TRUE)
source("design_surfaces.R", local = TRUE)

make_design <- function(table) {
  leaves <- new.env()
  right <- as_terms(table$formula, leaves)
  parts <- split_formula(right, leaves)
  extras <- lapply(c(offset = list(table$offset), trials = list(table$trials)), function(node) {
    if (!is.null(node)) as.character(as_terms(node, leaves))
  })
  offsets <- c(parts$offsets, extras$offset)
  models <- c(list(parts$fixed), lapply(parts$bars, function(bar) one_sided(bar[[2]])))
  names <- unique(c(character(), unlist(lapply(models, used_leaves)), offsets, extras$trials))
  groups <- lapply(parts$bars, function(bar) vapply(all.vars(bar[[3]]), function(name) {
    leaves[[name]]$value
  }, ""))
  reads <- lapply(mget(names, leaves), columns_of)
  varying <- names[vapply(reads, function(own) any(own %in% names(table$variables)), NA)]
  integrated <- names[vapply(mget(names, leaves), is_call, NA, "ff")]
  varying <- Filter(function(name) !name %in% integrated || !is.null(leaves[[name]]$part), varying)
  design <- used_points(table, c(unlist(reads[setdiff(names, integrated)]), unlist(groups), table$units),
                        unlist(reads[integrated]), lags_recorded(table, mget(integrated, leaves)))

  values <- sapply(names, simplify = FALSE, function(name) {
    pointwise <- name %in% c(varying, offsets, extras$trials)
    leaf_values(leaves[[name]], table, design, pointwise)
  })
  design$borrowed <- vapply(mget(names, leaves), `[[`, "", "text")[vapply(values, `[[`, NA, "borrowed")]
  values <- lapply(values, `[[`, "values")
  design["offset"] <- list(as.vector(Reduce(`+`, values[offsets])))
  design["trials"] <- list(if (length(extras$trials)) as.vector(values[[extras$trials]]))
  coder <- list(values = values, varying = varying, leaves = leaves, size = length(design$rows),
                weights = design$weights,
                labels = unlist(lapply(table$covariates, function(own) own$labels)))

  fixed <- in_order(list(code_terms(parts$fixed, coder)), table$fixed, coder)
  kept <- c("x", "along", "varies", "term", "labels", "surplus")
  design[kept] <- fixed[kept]
  design$pulled <- pulled_columns(table, design, parts$fixed, coder, fixed$map)
  design$constant <- vapply(fixed$term, function(own) list(own) %in% parts$constant, NA)
  design$terms <- lapply(unique(fixed$coded[[1]]$term), function(term) {
    rows <- if (!length(term)) rbind(as.numeric(lengths(fixed$term) == 0))
            else type_three(term, fixed$coded[[1]], coder) %*% fixed$map
    list(differences = rows, constant = all(abs(rows[, !design$constant]) < 1e-12))
  })
  owners <- lapply(unique(fixed$coded[[1]]$term), function(term) {
    sort(vapply(unname(mget(term, leaves)), function(node) c(node$whole, node$text)[1], ""))
  })
  design$terms <- surface_tests(design$terms, owners, table$bends)
  factors <- unique(lapply(groups, function(own) sort(unname(own))))
  design$random <- lapply(table$random, function(ours) {
    own <- vapply(groups, setequal, NA, ours$groups)
    c(list(groups = group_numbers(table, ours$groups, design$rows)),
      in_order(lapply(models[-1][own], code_terms, coder), ours, coder))
  })
  design$surplus <- design$surplus + abs(length(factors) - length(table$random))
  design$unit <- group_numbers(table, table$units, design$rows)
  if (length(design$random)) {
    numbers <- lapply(design$random, `[[`, "groups")
    design$unit <- numbers[[which.min(vapply(numbers, max, 0))]]
  }
  design
}

# (points x p) values of the fixed columns, or of a random term's.
point_columns <- function(design, part = design) {
  x <- part$x[design$curve, , drop = FALSE]
  if (is.null(part$along)) x else x * part$along
}

# The design in brief. Each curve's points are reduced to sums, with weights that tell times apart.
describe_design <- function(table, design = make_design(table)) {
  first <- !is.na(design$y[, 1])
  weight <- first * (2 + cos(7 * (design$t - min(table$t)) / diff(range(table$t))))
  parts <- c(list(design), design$random)
  along <- do.call(cbind, lapply(parts, function(part) part$along[, part$varies]))
  read <- cbind(ifelse(first, design$y[, 1], 0), design$offset, design$trials, along)
  joined <- function(name) as.array(unlist(lapply(parts, `[[`, name)))
  list(rows = as.array(design$rows),
       counts = as.array(as.vector(rowsum(rowSums(!is.na(design$y)), design$curve))),
       sums = signif(unname(rowsum(weight * read, design$curve)), 9),
       x = signif(do.call(cbind, lapply(parts, `[[`, "x")), 9), labels = joined("labels"),
       constant = as.array(design$constant), surplus = sum(joined("surplus")),
       block = as.array(as.numeric(unlist(lapply(design$random, `[[`, "block")))),
       groups = do.call(cbind, c(list(design$unit), lapply(design$random, `[[`, "groups"))),
       borrowed = as.array(unname(design$borrowed)))
}

# The (p x p) matrix that centres the columns, takes from each its `margins`, and scales it to unit
# mean square; as in "The fit" of docs/inference.md. `x` has a row for each curve, or each point.
standardising <- function(x, constant, intercept, margins) {
  transform <- diag(ncol(x))
  if (length(intercept)) {
    one <- rowSums(x[, intercept, drop = FALSE])
    centred <- replace(constant | !any(constant[intercept]), intercept, FALSE)
    shift <- drop(one %*% x) / sum(one^2) * centred
    transform[intercept, ] <- transform[intercept, ] - rep(shift, each = length(intercept))
  }
  for (j in seq_len(ncol(x))) {
    others <- which(margins[j, ] & (constant[j] | !constant))
    if (!length(others)) next
    lower <- transform[, others, drop = FALSE]
    transform[, j] <- transform[, j] - lower %*% qr.solve(x %*% lower, x %*% transform[, j], 1e-12)
  }
  t(t(transform) / sqrt(colMeans((x %*% transform)^2)))
}

# ---- The table ----------------------------------------------------------------------------------

# A covariate, for some curves.
covariate <- function(table, name, rows) {
  own <- table$covariates[[name]]
  values <- own$values[rows]
  switch(own$kind, number = values, logical = values == 1, text = as_factor(values),
         factor = factor(own$labels[values], own$labels))
}

group_numbers <- function(table, names, rows) {
  if (!length(names)) return(seq_along(rows))
  number <- function(values) match(values, unique(values))
  exact <- function(own) if (is.null(own$digits)) own$values else own$digits
  number(do.call(paste, unname(lapply(table$covariates[names], function(own) number(exact(own)[rows])))))
}

# A point needs a response and every predictor; a curve needs a point, every covariate, a weight
# above 0, and some value of each predictor that is `integrated`.
used_points <- function(table, names, integrated = NULL, recorded = TRUE) {
  y <- do.call(cbind, unname(table$variables[table$responses]))
  known <- rowSums(!is.na(y)) > 0 & recorded
  for (x in table$variables[unique(integrated)]) known <- known & table$curve %in% table$curve[!is.na(x)]
  for (name in unique(names)) {
    along <- table$variables[[name]]
    known <- known & !is.na(if (is.null(along)) table$covariates[[name]]$values[table$curve] else along)
  }
  if (!is.null(table$weights)) known <- known & table$curve %in% which(table$weights > 0)
  rows <- sort(unique(table$curve[known]))
  weights <- if (!is.null(table$weights)) as.vector(table$weights[rows] / mean(table$weights[rows]))
  list(weights = weights, rows = rows, known = known, curve = match(table$curve[known], rows), t = table$t[known],
       y = y[known, , drop = FALSE])
}

# A leaf's values on the curves used, or at the points used.
leaf_values <- function(node, table, design, pointwise) {
  if (is_call(node, "ff")) return(list(values = integral_values(node, table, design), borrowed = FALSE))
  if (is_call(node, "s")) {
    inner <- leaf_values(node$arguments[[1]], table, design, FALSE)
    return(replace(inner, "values", list(smooth_columns(as.numeric(inner$values), node$python$functions))))
  }
  names <- columns_of(node)
  rows <- if (pointwise) table$curve else design$rows
  columns <- sapply(names, simplify = FALSE, function(name) {
    if (name %in% names(table$variables)) table$variables[[name]] else covariate(table, name, rows)
  })
  # A transform along curves learns from every point that has its columns.
  seen <- Reduce(`&`, lapply(columns, Negate(is.na)))
  values <- tryCatch(suppressWarnings(evaluate(node, lapply(columns, `[`, seen))),
                     error = function(condition) if (is.null(node$python)) stop(condition) else NA)
  borrowed <- anyNA(values) || NROW(values) != sum(seen)
  if (pointwise) {
    values <- if (borrowed) node$python$values else replace(seen + 0, seen, as.numeric(values))
    w <- if (is.null(table$weights)) seen else replace(table$weights, is.na(table$weights), 0)[rows]
    values <- structure(values[design$known], mean = sum((w * values)[seen]) / sum(w[seen]))
    return(list(values = values, borrowed = borrowed))
  }
  if (borrowed) {
    values <- node$python$values[rows, , drop = FALSE]
    coding <- node$python$coding
    if (!is.null(coding)) values <- structure(factor(values, seq_len(nrow(coding))), coding = coding)
  }
  list(values = values, borrowed = borrowed)
}

hypotheses <- function(table) make_design(table)$terms
