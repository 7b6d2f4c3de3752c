# Reduced-rank components by penalised likelihood, from "The formulas" of docs/fpca-mathematics.md. See
# components.R for `curves`, whose functions here have a diagonal penalty. The first without
# roughness is the constant.
#
#   roughness       that diagonal, for the leading functions to which the components keep
#   mean_roughness  the same for all the functions, and `mean_smoothing` its multiplier by column
#   levels          for each, its `smoothing`, and where Newton's method starts: orthonormal
#                   `functions` and their `sds` relative to the noise
#   least_noise     a lower limit for the noise variance, or its value if `noise_known`
#   process         NULL, or its parameters relative to the noise, `nodes`, the `basis` and the
#                   `spread` there, and the `reach` of the well-observed times
#   precision       NULL, or that of the prior which replaces the roughness of the curves' own level
#
# The criterion, the mean and the noise variance are lme4's, at the loadings that Newton's method finds.

source("components.R", local = TRUE)
source("latent.R", local = TRUE)

MOST_GROWTH <- 4

components_likelihood <- function(curves, roughness, mean_roughness, mean_smoothing, levels,
                                  least_noise, noise_known, process, precision, reported) {
  data <- with_design(curves)
  K <- ncol(data$basis)
  N <- length(data$y)
  shift <- mean(data$y) * any(data$intercept)
  scale <- sqrt(mean((data$y - shift)^2))
  rows <- cbind((data$y - shift) / scale, data$basis[data$at, , drop = FALSE])
  if (!is.null(process)) {
    wander <- process_root(process)
    for (own in data$points) rows[own, ] <- whitened(rows[own, , drop = FALSE], wander)
  }
  y <- rows[, 1]
  B <- rows[, -1, drop = FALSE]
  active <- outer(seq_len(K) == which.min(mean_roughness), !data$constant, "|")
  ridge <- outer(mean_roughness, mean_smoothing)[active]
  noise_at <- function(squares) max(if (!noise_known) squares / N, least_noise / scale^2)
  groups <- utils::tail(list(data$unit, seq_along(data$unit)), data$levels)
  priors <- utils::tail(list(NULL, precision), data$levels)
  charts <- Map(chart, levels, list(roughness), lapply(groups, max), N, K, priors)

  X <- data$x[data$curve, col(active)[active], drop = FALSE] * B[, row(active)[active], drop = FALSE]
  model <- mixed_model(y, X, ridge, B[, seq_along(roughness), drop = FALSE], data$curve,
                       Map(function(own, level) list(groups = own, rank = length(level$sds)), groups, levels))
  by_lme4 <- function(places) {
    parts <- model$at(lapply(places, function(own) own$L[seq_along(roughness), , drop = FALSE]))
    noise <- noise_at(parts[2])
    list(beta = model$estimates()$beta, noise = noise, criterion = parts[1] + parts[2] / noise +
           N * log(2 * pi * noise * scale^2) + sum(vapply(places, `[[`, 1, "penalty")))
  }

  # Coordinates are the mean's coefficients and then each level's, in rough standard errors.
  sums <- curve_sums(y, B, data$curve)
  owner <- rep(0:data$levels, c(sum(active), vapply(charts, `[[`, 1, "count")))
  places_at <- function(p) lapply(seq_along(charts), function(l) charts[[l]]$at(p[owner == l]))
  start <- by_lme4(places_at(0 * owner))
  step <- sqrt(start$noise / (N + ridge))
  evaluate <- function(p, noise = NULL) {
    beta <- start$beta + step * p[owner == 0]
    places <- places_at(p)
    roots <- utils::tail(c(list(matrix(0, K, 0)), lapply(places, `[[`, "L")), 2)
    fit <- latent(sums, data$x, data$unit, replace(0 * active, active, beta), roots[[1]], roots[[2]])
    squares <- fit$squares + sum(ridge * beta^2)
    if (is.null(noise)) noise <- noise_at(squares)
    slopes <- fit$by_determinant + fit$by_squares / noise
    column <- rep(0:data$levels, c(ncol(active), vapply(places, function(own) ncol(own$L), 1)))
    turned <- lapply(seq_along(places), function(l) places[[l]]$slope(slopes[, column == l, drop = FALSE]))
    c(fit, list(column = column,
                gradient = c(step * (slopes[, column == 0][active] + ridge * beta / noise), unlist(turned)),
                value = fit$log_determinant + squares / noise + N * log(noise) +
                  sum(vapply(places, `[[`, 1, "penalty"))))
  }
  best <- newton(evaluate, length(owner))
  places <- places_at(best$p)
  fit <- by_lme4(places)

  # The gradient and the scores are linear in the mean, so long steps give their slopes exactly.
  here <- evaluate(best$p, fit$noise)
  long <- sqrt(N / fit$noise)
  moved <- lapply(which(owner == 0), function(j) {
    there <- evaluate(replace(best$p, j, best$p[j] + long), fit$noise)
    list(gradient = (there$gradient - here$gradient)[owner == 0] / long,
         means = c(there$means - here$means) / long)
  })
  stacked <- function(name) do.call(cbind, lapply(moved, `[[`, name))
  error <- inverse_root(stacked("gradient"))
  slopes <- lapply(asplit(stacked("means") %*% error / sqrt(fit$noise), 2), matrix, nrow(data$x))
  corrections <- lapply(seq_along(places), function(l) {
    units <- !duplicated(groups[[l]])
    own <- here$column == l
    scores <- own[here$column > 0]
    left <- colSums(here$covariances[units, scores, scores, drop = FALSE])
    taken <- Reduce(`+`, lapply(slopes, function(slope) crossprod(slope[units, own, drop = FALSE])))
    towards_reml(places[[l]]$L, diag(sum(units), sum(own)) - left, taken, sum(units))
  })
  noise <- fit$noise
  if (noise > least_noise / scale^2) {
    root <- inverse_root(best$hessian)
    edf <- sum(1 - ridge * step^2 * rowSums(error^2) / noise) +
      sum(vapply(seq_along(charts), function(l) charts[[l]]$edf(root[owner == l, , drop = FALSE]), 1))
    total <- function(name) sum(vapply(corrections, `[[`, 1, name))
    left <- N - total("spent")
    free <- max(left - max(edf - total("absorbed"), 0), left / MOST_GROWTH)
    noise <- noise * max((left - sum(ridge * fit$beta^2) / noise) / free, 1)
  }

  sd <- scale * sqrt(fit$noise)
  roots <- lapply(corrections, function(own) sd * own$L)
  beyond <- NULL
  if (!is.null(process)) {
    parts <- split_thin_ends(data, cbind(roots[[data$levels]], sd * wander), process$reach, sd^2 / N)
    roots[[data$levels]] <- parts$seen
    beyond <- parts$beyond
  }
  mean <- scale * tcrossprod(data$transform, replace(0 * active, active, fit$beta))
  effects <- function(basis) tcrossprod(mean, basis) + shift * data$intercept
  c(report(data, effects(data$basis), effects(data$on_grid), roots, noise * scale^2, reported, beyond),
    list(criterion = fit$criterion))
}

# ---- The search ---------------------------------------------------------------------------------

# Loadings (U + N D) C near a level's own: N completes its functions U, and C is lower triangular.
chart <- function(level, roughness, n_units, n_points, K, precision) {
  U <- level$functions
  r <- ncol(U)
  if (!r) {
    place <- list(L = matrix(0, K, 0), penalty = 0, slope = function(by_L) NULL)
    return(list(count = 0, at = function(p) place, edf = function(root) 0))
  }
  sds <- as.vector(level$sds)
  rest <- svd(U, nu = nrow(U))$u[, -seq_len(r), drop = FALSE]
  if (ncol(rest)) rest <- rest %*% eigen(crossprod(rest, roughness * rest), symmetric = TRUE)$vectors
  on_span <- level$smoothing * is.null(precision)
  prior <- if (is.null(precision)) diag(0, nrow(U)) else level$smoothing * precision
  stiffness <- on_span * colSums(roughness * rest^2)
  turn <- 1 / sqrt(outer(stiffness, n_points * sds^2 + 1, "+") +
                     outer(colSums(rest * (prior %*% rest)), sds^2))
  lower <- lower.tri(diag(r), diag = TRUE)
  stretch <- sqrt(sds^2 / n_units + 1 / n_points)[row(lower)[lower]]
  at <- function(p) {
    C <- diag(sds, r)
    C[lower] <- C[lower] + stretch * p[seq_along(stretch)]
    W <- U + rest %*% (turn * p[-seq_along(stretch)])
    dual <- W %*% solve(crossprod(W))
    bending <- roughness * dual - dual %*% crossprod(W, roughness * dual)
    L <- W %*% C
    list(L = rbind(L, matrix(0, K - nrow(U), r)),
         penalty = on_span * (sum(roughness * W * dual) - sum(roughness[seq_len(r)])) + sum(L * (prior %*% L)),
         slope = function(by_L) {
           by_L <- by_L[seq_len(nrow(U)), , drop = FALSE] + prior %*% L
           c(stretch * crossprod(W, by_L)[lower],
             turn * crossprod(rest, tcrossprod(by_L, C) + on_span * bending))
         })
  }
  count <- length(stretch) + length(turn)
  list(count = count, at = at, edf = function(root) {
    if (is.null(precision)) {
      return(count - sum(pmin(stiffness * turn^2 * rowSums(root^2)[-seq_along(stretch)], 1)))
    }
    # The loadings are quadratic in the coordinates, so central differences are exact.
    half <- sqrt(level$smoothing) * chol(precision)
    changes <- apply(root, 2, function(p) {
      half %*% (at(1e-3 * p)$L - at(-1e-3 * p)$L)[seq_len(nrow(U)), , drop = FALSE] / 2e-3
    })
    count - sum(pmin(svd(changes, 0, 0)$d^2, 1))
  })
}

# A root of the inverse. At a saddle, or along a ridge, it still gives a step downhill.
inverse_root <- function(hessian) {
  parts <- eigen(hessian, symmetric = TRUE)
  t(t(parts$vectors) / sqrt(pmax(abs(parts$values), 1e-14)))
}

# Newton's steps from 0, all with the first Hessian, which is from differences of the gradient.
# `evaluate` gives a criterion's `value` and half its `gradient`.
newton <- function(evaluate, count) {
  p <- numeric(count)
  here <- evaluate(p)
  hessian <- matrix(vapply(seq_len(count), function(j) {
    (evaluate(replace(p, j, 1e-4))$gradient - here$gradient) / 1e-4
  }, p), count)
  hessian <- (hessian + t(hessian)) / 2
  inverse <- tcrossprod(inverse_root(hessian))
  size <- 1
  for (round in 1:60) {
    step <- -size * drop(inverse %*% here$gradient)
    if (-sum(step * here$gradient) < 1e-9) break
    there <- evaluate(p + step)
    if (isTRUE(there$value < here$value)) {
      p <- p + step
      here <- there
    } else {
      size <- size / 2
    }
  }
  list(p = p, hessian = hessian)
}

# ---- After the maximum --------------------------------------------------------------------------

# L (I + n [(J - D)^-1 - J^-1]) L', and the degrees of freedom that the scores spent and absorbed.
towards_reml <- function(L, J, D, n) {
  r <- ncol(L)
  unchanged <- list(L = L, spent = sum(diag(J)), absorbed = r * (r + 1) / 2)
  if (!r) return(unchanged)
  parts <- eigen(J, symmetric = TRUE)
  seen <- parts$values > 1e-6 * n
  if (!any(seen)) return(unchanged)
  root <- t(t(parts$vectors[, seen, drop = FALSE]) / sqrt(parts$values[seen]))
  taken <- eigen(crossprod(root, D %*% root), symmetric = TRUE)
  shares <- pmin(pmax(taken$values, 0), 1 - 1 / MOST_GROWTH)
  root <- root %*% taken$vectors
  growth <- eigen(diag(r) + n * root %*% (t(root) * (1 / (1 - shares) - 1)), symmetric = TRUE)
  list(L = L %*% growth$vectors %*% diag(sqrt(pmin(growth$values, MOST_GROWTH)), r),
       spent = unchanged$spent, absorbed = unchanged$absorbed + sum(shares))
}

# A root of the covariance of the process's least-squares coefficients at the nodes.
process_root <- function(process) {
  nodes <- as.vector(process$nodes)
  kernel <- function(s, t) {
    process$level + process$walk * outer(s - nodes[1], t - nodes[1], pmin) +
      process$variance * exp(-(abs(outer(s, t, "-")) / process$range)^process$power)
  }
  covariance <- kernel(nodes, nodes)
  if (!process$throughout) {
    held <- pmin(pmax(nodes, process$reach[1]), process$reach[2])
    covariance <- covariance - kernel(nodes, held) - kernel(held, nodes) + kernel(held, held)
  }
  covariance <- covariance * tcrossprod(as.vector(process$spread))
  fitted <- function(values) qr.coef(qr(process$basis, LAPACK = TRUE), values)
  parts <- eigen(fitted(t(fitted(covariance))), symmetric = TRUE)
  t(t(parts$vectors) * sqrt(pmax(parts$values, 0)))
}

# One curve's (y, B) times the inverse root of I + B root root' B'.
whitened <- function(rows, root) {
  parts <- svd(rows[, -1, drop = FALSE] %*% root, nv = 0)
  rows - parts$u %*% ((1 - 1 / sqrt(1 + parts$d^2)) * crossprod(parts$u, rows))
}

# Set aside the directions whose mean square over the well-observed times is under `least`.
split_thin_ends <- function(data, root, reach, least) {
  inside <- which(data$times >= reach[1] & data$times <= reach[2])
  count <- min(length(inside), 50 * nrow(root))
  inside <- inside[1 + round(seq(0, length(inside) - 1, length.out = count))]
  parts <- eigen(crossprod(data$basis[inside, , drop = FALSE] %*% root) / count, symmetric = TRUE)
  seen <- parts$values >= least
  list(seen = root %*% parts$vectors[, seen, drop = FALSE],
       beyond = root %*% parts$vectors[, !seen, drop = FALSE])
}
