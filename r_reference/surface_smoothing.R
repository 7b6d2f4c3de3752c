# The second stage of s() and ff() terms: "Smoothing" in docs/surfaces.md.
#
# Coefficients are (modes x columns), and vectors of them run through the first column first.
#   fit        the first stage's `estimate`, `light` and `edf`; and `influence`, each unit's on `light`
#   points     the standardised columns `x`, their `transform`, the weights `w`, each point's `time`, and
#              whether the response is `gaussian`
#   modes      (times x modes)
#   smoothing  for each column, that of the first stage
#   given      from Python: each mode's `roughness`, the `active` coefficients, and `surfaces`. Each
#              has its `columns`, their `functions` on an even grid, and the `weights` to start from.
#
# Value: `fit`, with a new estimate and edf.

smooth_surfaces <- function(fit, points, modes, smoothing, given) {
  size <- ncol(modes)
  turn <- diag(ncol(points$x))
  penalties <- list()
  for (surface in given$surfaces) {
    own <- surface$columns
    across <- across_surface(points, own, surface$functions)
    turn[own, own] <- across$turn
    within <- function(values) replace(0 * fit$light, col(fit$light) %in% own, values) * given$active
    penalties <- c(penalties, list(within(rep(across$roughness, each = size)), within(given$roughness)))
  }
  inside <- seq_len(ncol(turn)) %in% unlist(lapply(given$surfaces, `[[`, "columns"))
  on <- which(given$active)
  N <- normal_matrix(points$x %*% turn, points, modes)[on, on]
  back <- solve(turn)
  turned <- matrix(matrix(fit$influence, ncol = ncol(turn)) %*% t(back), nrow(fit$influence))
  spread <- function(values) replace(0 * fit$light, on, values)
  effects <- design_effects(spread(colSums((turned[, on] %*% N)^2)), spread(diag(N)), given)[on]

  start <- fit$estimate
  start[, inside] <- fit$light[, inside]
  start <- (start %*% t(back))[on]
  others <- outer(c(given$roughness), smoothing * !inside)[on]
  weights <- unlist(lapply(given$surfaces, `[[`, "weights"))
  penalties <- vapply(penalties, `[`, start, on)
  before <- 0
  for (step in 1:50) {
    prior <- drop(penalties %*% weights)
    inverse <- chol2inv(chol(N + diag(others + effects * prior)))
    theta <- start - drop(inverse %*% (effects * prior * start))
    kept <- rowSums(inverse * N)
    if (sum(abs(kept - before)) < 1e-3) break
    spent <- colSums(penalties * ifelse(prior > 0, pmax(kept, 0) / prior, 0))
    moving <- spent * weights > 1e-6
    weights[moving] <- (weights * spent / colSums(penalties * theta^2))[moving]
    before <- kept
  }
  fit$estimate <- spread(theta) %*% t(turn)
  fit$edf[inside] <- colSums(spread(kept))[inside]
  fit
}

# Of least squares on the columns `x` times the `modes`.
normal_matrix <- function(x, points, modes) {
  do.call(rbind, lapply(seq_len(ncol(x)), function(a) {
    by_time <- rowsum(points$w * x[, a] * x, points$time)
    do.call(cbind, lapply(seq_len(ncol(x)), function(b) base::crossprod(modes, by_time[, b] * modes)))
  }))
}

# The turn that makes a surface's columns uncorrelated and their second differences orthogonal.
across_surface <- function(points, own, functions) {
  products <- base::crossprod(sqrt(if (points$gaussian) points$w else 1) * points$x[, own, drop = FALSE])
  white <- solve(chol(products / mean(diag(products))))
  values <- functions %*% (diag(points$transform)[own] * white)
  parts <- svd(diff(values, differences = 2))
  straight <- parts$d < 1e-10 * sqrt(sum(values^2))
  if (sum(straight) > 1) {
    lines <- parts$v[, straight]
    parts$v[, straight] <- lines %*% svd(diff(values %*% lines))$v
  }
  list(turn = white %*% parts$v, roughness = (parts$d * !straight)^2)
}

# Scores' variances over their information, as one factor for each mode times one for each column.
design_effects <- function(squares, information, given) {
  effects <- 1 + 0 * squares
  for (surface in given$surfaces) {
    modes <- given$active[, surface$columns[1]]
    own <- squares[modes, surface$columns, drop = FALSE]
    expected <- information[modes, surface$columns, drop = FALSE]
    by_mode <- rowSums(own) / rowSums(expected + 1e-9 * max(expected))
    by_mode <- by_mode + 1e-12 * max(by_mode)
    effects[modes, surface$columns] <- outer(by_mode, colSums(own / by_mode) / colSums(expected))
  }
  effects
}
