# Curves continued through their gaps: "Gaps with a curve predictor" in docs/fmm-mathematics.md.
#
# A point is v = (1, the curve predictors, the response). `moments` are (curves x stretches x v x v),
# with zeros in a gap. `roots` are the terms' relative covariance factors.

# The `move` of the cells' coefficients, and a function from a grouping to its units' `influence` on it.
completion <- function(sums, data, terms, roots) {
  nothing <- list(move = 0, influence = function(grouping) {
    matrix(0, max(grouping$units), sums$size * ncol(data$x))
  })
  cut <- by_stretch(sums, nrow(data$x))
  weights <- if (is.null(data$weights)) rep(1, nrow(data$x)) else c(data$weights)
  steps <- departures(cut$means, cut$first[, , 1, 1] > 0, data, terms, roots, weights)
  if (!length(steps)) return(nothing)
  filled <- Reduce(continue_curves, rev(steps), cut$first)
  before <- stretch_fit(cut$first, data, terms, roots, weights)
  after <- stretch_fit(filled, data, terms, roots, weights)
  through <- through_fills(steps, filled, cut$first[, , 1, 1] == 0, after, weights)
  lines <- joined(seq(1, sums$size, cut$stride), diag(dim(filled)[2]), seq_len(sums$size))
  to_cells <- Matrix::kronecker(Matrix::Diagonal(ncol(data$x)), sparse(lines))
  list(move = as.vector(to_cells %*% (after$theta - before$theta)), influence = function(grouping) {
    own <- (after$scores(grouping) + rowsum(through, grouping$units)) %*% after$inverse
    tcrossprod(own - before$scores(grouping) %*% before$inverse, to_cells)
  })
}

# In each stretch of `stride` cells: the mean moments in each curve's `first` cell, if that is within
# a usual step of the start; and the (curves x stretches x v) `means` of all its points.
by_stretch <- function(sums, n) {
  width <- nrow(sums$G) / n / sums$size
  slots <- array(seq_len(nrow(sums$G)), c(sums$size, width, n))
  counts <- matrix(Matrix::diag(sums$G)[slots[, 1, ]], sums$size)
  at <- which(counts > 0, arr.ind = TRUE)
  step <- max(floor(stats::median(diff(at[, 1])[diff(at[, 2]) == 0])), 1, na.rm = TRUE)
  stride <- max(step, sums$size %/% 32)
  stretch <- (at[, 1] - 1) %/% stride + 1
  place <- at[, 2] + n * (stretch - 1)
  opens <- !duplicated(place) & (at[, 1] - 1) %% stride < step
  slot <- function(a) slots[cbind(at[, 1], a, at[, 2])]
  # The response's own square is never read.
  first <- array(0, c(n, max(stretch), width + 1, width + 1))
  means <- matrix(0, n * max(stretch), width + 1)
  for (a in seq_len(width)) for (b in seq_len(width + 1)) {
    total <- if (b > width) sums$g[slot(a)] else sums$G[cbind(slot(a), slot(b))]
    first[cbind(at[, 2], stretch, a, b)[opens, ]] <- (total / counts[at])[opens]
    first[, , b, a] <- first[, , a, b]
    if (a == 1) means[sort(unique(place)), b] <- rowsum(total, place) / rowsum(counts[at], place)
  }
  list(stride = stride, first = first, means = array(means, dim(first)[1:3]))
}

# For each stretch after which curves leave: those that `stay`; those that `leave`, and the stretches
# that they have `lost`; and the linear maps of the regression.
departures <- function(means, seen, data, terms, roots, weights) {
  present <- means[, , 1] > 0
  size <- ncol(seen)
  v <- dim(means)[3]
  last <- cbind(0, base::t(apply(present * col(seen), 1, cummax))[, -size]) * !seen
  thin <- which(colSums(seen[, -1, drop = FALSE] & present[, -size]) < 2 * (ncol(data$x) + 2))
  last[, colSums(matrix(last %in% thin, ncol = size)) > 0] <- 0
  lapply(setdiff(sort(unique(c(last))), 0), function(s) {
    at <- function(pieces) Reduce(`+`, Map(`*`, pieces, data.frame(means[, s, -v])))
    stay <- which(present[, s] & seen[, s + 1])
    leave <- which(rowSums(last == s) > 0)
    so_far <- rowSums(cbind(means[, seq_len(s), v])) / rowSums(cbind(present[, seq_len(s)]))
    X <- cbind(at(c(list(data$x), data$more)), means[, s, v], so_far)
    Z <- do.call(cbind, Map(terms, roots, f = function(term, root) {
      by_group(at(c(list(term$z), term$more)) %*% root, term$groups)
    }))
    own <- Z[stay, , drop = FALSE]
    normal <- Matrix::Cholesky(crossprod(own), Imult = 1)
    whiten <- function(m) m - as.matrix(own %*% solve(normal, crossprod(own, m)))
    blup <- as.matrix(t(own %*% solve(normal, t(Z[leave, , drop = FALSE]))))
    shares <- weights[stay] / sum(weights[stay])
    x <- X[stay, ]
    scale <- 1 / (sqrt(colSums(shares * x^2)) + 1e-150)
    parts <- eigen(base::crossprod(shares * x, whiten(x)) * outer(scale, scale), symmetric = TRUE)
    kept <- parts$values > 1e-9 * parts$values[1]
    inverse <- base::tcrossprod(scale * parts$vectors[, kept] %*% diag(parts$values[kept]^-0.5))
    # Each stayer's pull on each leaver's prediction, for a whitened residual of 1.
    pull <- (X[leave, , drop = FALSE] - blup %*% x) %*% inverse %*% base::t(shares * x)
    list(stay = stay, leave = leave, lost = last[leave, , drop = FALSE] == s, shares = shares,
         whiten = whiten, pull = pull, predict = blup + base::t(whiten(base::t(pull))),
         residuals = function(m) m - x %*% (inverse %*% base::crossprod(shares * x, whiten(m))))
  })
}

# In stretch j, the stayers' `means` and `whitened` residuals; and each one's `spread`.
stayers <- function(step, moments, j) {
  means <- moments[step$stay, j, 1, -1]
  residuals <- step$residuals(means)
  whitened <- step$whiten(residuals)
  own <- matrix(moments[step$stay, j, -1, -1], nrow(means)) - row_kronecker(means, means)
  list(means = means, whitened = whitened, spread = own + row_kronecker(whitened, residuals))
}

continue_curves <- function(moments, step) {
  for (j in which(colSums(step$lost) > 0)) {
    own <- stayers(step, moments, j)
    spread <- matrix(0, dim(moments)[3], dim(moments)[3])
    spread[-1, -1] <- colSums(step$shares * own$spread)
    means <- cbind(1, step$predict %*% own$means)[step$lost[, j], , drop = FALSE]
    moments[step$leave[step$lost[, j]], j, , ] <- sweep(row_kronecker(means, means), 2, spread, "+")
  }
  moments
}

# Generalised least squares in the stretches. `columns` are the whitened ones, and `residual` is the
# response less its fit, as (curves x stretches x v) multiples of a point.
stretch_fit <- function(moments, data, terms, roots, weights) {
  size <- dim(moments)[2]
  v <- dim(moments)[3]
  n <- nrow(data$x)
  slots <- aperm(array(seq_len(size * (v - 1) * n), c(size, v - 1, n)), c(3, 1, 2))
  G <- Matrix::sparseMatrix(rep(slots, v - 1), c(slots[, , rep(seq_len(v - 1), each = v - 1)]),
                            x = c(moments[, , -v, -v]))
  g <- replace(numeric(nrow(G)), slots, sqrt(weights) * moments[, , -v, v])
  own <- utils::modifyList(weighted_columns(data),
                           list(fixed = seq_len(size), random = seq_len(size)))
  sums <- list(G = G, g = cbind(g), squares = 0, size = size)
  parts <- eigen(as.matrix(mixed_equations(sums, own, terms)$XX), symmetric = TRUE)
  hidden <- base::tcrossprod(parts$vectors[, parts$values < 1e-8 * parts$values[1], drop = FALSE])
  model <- factorised(mixed_equations(sums, own, terms, sparse(hidden, 1e-10)),
                      lapply(roots, alike, size))
  all <- solution(model)
  whitened <- model$X - model$D[, model$z] %*% spread_by(model, model$RZX)
  whitened <- as.matrix(whitened %*% indicators(rep(seq_len(ncol(data$x)), each = size)))
  unweighted <- function(values) array(values[slots], dim(slots)) / sqrt(weights)
  list(theta = all[model$x], inverse = fixed_inverse(model),
       scores = unit_scores(model, all[model$x]), columns = lapply(asplit(whitened, 2), unweighted),
       residual = array(c(-unweighted(as.vector(model$D %*% all)), rep(1, n * size)),
                        c(n, size, v)))
}

# (curves x stretches * columns) what each curve adds to the equations by way of others' fills.
through_fills <- function(steps, moments, gaps, fit, weights) {
  v <- dim(moments)[3]
  do.call(cbind, lapply(fit$columns, function(column) vapply(seq_len(ncol(gaps)), function(j) {
    point <- moments[, j, 1, ]
    own <- cbind(column[, j, ], 0) * weights * gaps[, j]
    by_means <- own * rowSums(point * fit$residual[, j, ]) + fit$residual[, j, ] * rowSums(point * own)
    by_means <- by_means[, -1]
    by_spreads <- own[, -c(1, v), drop = FALSE]
    usual <- colMeans(fit$residual[, j, -1])
    scores <- numeric(nrow(gaps))
    for (step in Filter(function(step) any(step$lost[, j]), steps)) {
      at <- stayers(step, moments, j)
      pulls <- by_means[step$leave, , drop = FALSE] * step$lost[, j]
      by_spread <- colSums(by_spreads[step$leave, , drop = FALSE] * step$lost[, j])
      both <- outer(c(by_spread, 0), usual)
      spread <- c(at$spread %*% c(both))
      scores[step$stay] <- scores[step$stay] + step$shares * (spread - sum(step$shares * spread)) +
        rowSums(base::crossprod(step$pull, pulls) * at$whitened)
      by_means[step$stay, ] <- by_means[step$stay, ] + base::crossprod(step$predict, pulls) +
        step$shares * at$whitened %*% (both + base::t(both))
      by_spreads[step$stay, ] <- by_spreads[step$stay, ] + outer(step$shares, by_spread)
    }
    scores
  }, numeric(nrow(gaps)))))
}
