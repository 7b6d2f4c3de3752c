# The columns of s() and ff() terms, from "The columns" in docs/surfaces.md. design.R sources this.
#
# Python chooses the functions across a surface, as it does the basis over time. A leaf's
# `python$functions` has the `matrix` that combines splines into them; and for ff(), the splines'
# `knots`, the `nodes` at which the predictor is read, any `lags` of the midpoint rule, and the
# covariance that predicts any `gaps`.

is_call <- function(node, name) node$kind == "call" && node$value == name

smooth_columns <- function(x, functions) {
  splines <- stats::predict(splines::ns(unique(x), df = nrow(functions$matrix)), x)
  scale(splines, scale = FALSE) %*% functions$matrix
}

# (curves x nodes). A curve's deviations from the mean run straight between its points, and through
# their conditional expectations at the knots of `gaps` that are nearest to none of its points.
# The attribute `pulls` has each curve's pull, likewise at the nodes.
filled_predictor <- function(table, name, rows, nodes, gaps) {
  x <- table$variables[[name]]
  seen <- which(!is.na(x) & table$curve %in% rows)
  curves <- unname(split(seen, table$curve[seen]))
  through <- function(points) {
    t(vapply(points, FUN.VALUE = nodes, function(own) {
      if (length(own$x) == 1) own$y + 0 * nodes else stats::approx(own, xout = nodes, rule = 2)$y
    }))
  }
  less <- function(centre) lapply(curves, function(own) list(x = table$t[own], y = x[own] - centre[own]))
  mean <- colMeans(through(less(0 * x)))
  points <- less(stats::approx(nodes, mean, table$t, rule = 2)$y)
  if (is.null(gaps)) return(structure(t(mean + t(through(points))), pulls = 0))
  knots <- c(gaps$knots)
  own <- ncol(gaps$covariates) + seq_along(knots)
  given <- lapply(seq_along(points), function(i) conditional(points[[i]], gaps, gaps$covariates[i, ]))
  points <- Map(points, given, f = function(before, each) {
    Map(c, before, list(knots[each$lost[own]], each$values[own][each$lost[own]]))
  })
  n <- length(gaps$read)
  explained <- 0 * gaps$covariance
  for (lost in lapply(given[gaps$read], `[[`, "lost")) {
    explained[!lost, !lost] <- explained[!lost, !lost] + solve(gaps$covariance[!lost, !lost]) / n
  }
  explained <- gaps$covariance %*% explained %*% gaps$covariance
  gain <- t(solve(explained + gaps$covariance / n, gaps$covariance - explained))[own, ] * sqrt(length(points) / n)
  pulls <- lapply(given, function(each) list(x = knots, y = drop(gain %*% each$values)))
  structure(t(mean + t(through(points))), pulls = through(pulls))
}

# The other predictors' and the knots' `values`, with the expectations of those that were `lost`.
conditional <- function(points, gaps, covariates) {
  knots <- c(gaps$knots)
  steps <- diff(knots)
  edges <- c(knots[1] - steps[1] / 2, (knots[-1] + knots[-length(knots)]) / 2,
             knots[length(knots)] + steps[length(steps)] / 2)
  values <- c(covariates, tapply(points$y, cut(points$x, edges, include.lowest = TRUE, dig.lab = 15), mean))
  lost <- is.na(values)
  values[lost] <- gaps$covariance[lost, !lost, drop = FALSE] %*% solve(gaps$covariance[!lost, !lost], values[!lost])
  list(values = unname(values), lost = lost)
}

# (points x p) how the fixed columns change when each filled predictor moves by its pulls; or NULL.
pulled_columns <- function(table, design, model, coder, map) {
  moves <- Filter(Negate(is.null), sapply(names(coder$values), simplify = FALSE, function(name) {
    node <- coder$leaves[[name]]
    if (is.null(node$python$functions$gaps)) node$python$pulls else integral_values(node, table, design, TRUE)
  }))
  if (!length(moves)) return(NULL)
  coder$values[names(moves)] <- Map(`+`, coder$values[names(moves)], moves)
  moved <- list(x = code_terms(model, coder)$x %*% map, along = along_terms(design$term, coder))
  point_columns(design, moved) - point_columns(design)
}

# (units x n) sums of the curves' `scores` of their pulls, centred, and negated as for a residual.
fill_scores <- function(scores, unit) unname(rowsum(t(colMeans(scores) - t(scores)), unit))

# For each point of the table: is every lag of these ff() leaves within its predictor's record?
lags_recorded <- function(table, leaves) {
  Reduce(`&`, init = TRUE, lapply(leaves, function(node) {
    own <- node$python$functions
    if (is.null(own$lags) || own$zero_outside) return(TRUE)
    rounded <- min(diff(c(own$nodes))) / 100
    table$t - own$lag[2] >= min(own$nodes) - rounded & table$t - own$lag[1] <= max(own$nodes) + rounded
  }))
}

# An ff() leaf on the curves used; or with lags, its `part`th function at the points used. With
# `pulls`, that of those.
integral_values <- function(node, table, design, pulls = FALSE) {
  own <- node$python$functions
  nodes <- c(own$nodes)
  functions <- function(s) splines::splineDesign(own$knots, s, outer.ok = TRUE) %*% own$matrix
  if (is.null(node$shared$x)) {
    assign("x", filled_predictor(table, columns_of(node), design$rows, nodes, own$gaps), node$shared)
  }
  x <- if (pulls) attr(node$shared$x, "pulls") else node$shared$x
  if (is.null(own$lags)) {
    return(x %*% ((c(diff(nodes), 0) + c(0, diff(nodes))) / 2 * functions(nodes)))
  }
  at <- c(own$at)
  s <- outer(at, own$lags, "-")
  weights <- outer(rep(1, length(at)), functions(own$lags)[, node$part]) * diff(own$lags[1:2])
  weights <- weights * (s >= min(nodes) & s <= max(nodes))
  left <- findInterval(s, nodes, all.inside = TRUE)
  share <- (s - nodes[left]) / diff(nodes)[left]
  rule <- Matrix::sparseMatrix(c(left, left + 1), c(row(s), row(s)), dims = c(length(nodes), length(at)),
                               x = c(weights * (1 - share), weights * share))
  values <- as.matrix(x %*% rule)
  left <- findInterval(design$t, at, all.inside = TRUE)
  share <- pmin(pmax((design$t - at[left]) / diff(at)[left], 0), 1)
  values <- (1 - share) * values[cbind(design$curve, left)] + share * values[cbind(design$curve, left + 1)]
  w <- if (is.null(design$weights)) 1 + 0 * values else design$weights[design$curve]
  structure(values, mean = stats::weighted.mean(values, w))
}

# A lagged term's functions are terms to R, and one term to the user. Each of the `bends`, the part
# of an s() term that is not straight, has a test too.
surface_tests <- function(terms, owners, bends) {
  terms <- lapply(unname(split(terms, match(owners, unique(owners)))), function(parts) {
    list(differences = do.call(rbind, lapply(parts, `[[`, "differences")), constant = parts[[1]]$constant)
  })
  c(terms, unname(bends))
}
