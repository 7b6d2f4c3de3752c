# The second stage of a functional mixed model: "Smoothing" in docs/fmm-mathematics.md.
#
# A `problem` is a penalised sum of squares about some coefficients `base`. For a step d, it is
#   squares - 2 d'score + d'N d + (base + d)' S (base + d).
# `settings` is a list of
#   roughness  the penalty on each mode
#   active     (modes x columns) which coefficients are estimated
#   smoothing  for each column, the value that the user fixed, or NA
#   detail     for each column, the m of the light fit

penalised <- function(problem, settings, smoothing) {
  on <- which(settings$active)
  S <- outer(c(settings$roughness), c(smoothing))[on]
  whole <- problem$N[on, on, drop = FALSE]
  Matrix::diag(whole) <- Matrix::diag(whole) + S
  root <- Matrix::chol(whole)
  side <- rep_len(problem$score, length(problem$base))[on] - S * problem$base[on]
  half <- if (is.matrix(root)) backsolve(root, side, transpose = TRUE) else solve(t(root), side)
  d <- 0 * problem$base
  d[on] <- as.vector(if (is.matrix(root)) backsolve(root, half) else solve(root, half))
  theta <- (problem$base + d) * settings$active
  spread <- function(values) replace(0 * theta, on, values)
  penalties <- colSums(spread(S) * theta^2)
  variances <- function() if (is.matrix(root)) diag(chol2inv(root)) else Matrix::rowSums(solve(root)^2)
  list(
    theta = theta, smoothing = smoothing, penalties = penalties,
    deviance = problem$squares + sum(c(d) * (as.vector(problem$N %*% c(d)) - 2 * c(problem$score))) +
      sum(penalties),
    determinant = 2 * sum(log(Matrix::diag(root))),
    variances = function() spread(variances()),
    edf = function() colSums(spread(1 - S * variances())),
    inverse = function() {
      inverse <- diag(0, length(theta))
      inverse[on, on] <- chol2inv(as.matrix(root))
      inverse
    }
  )
}

# Sparse arithmetic pays only where the modes are separate.
smoothing_problem <- function(N, base, score = 0, squares = 0) {
  N <- sparse(N, 1e-11)
  N <- if (length(N@x) < 0.05 * prod(dim(N))) Matrix::forceSymmetric(N) else as.matrix(N)
  list(N = N, base = base, score = score, squares = squares,
       information = matrix(Matrix::diag(N), nrow(base))[1, ])
}

# REML's smoothing, with the noise variance known or else profiled over `count` points. The
# criterion can have several minima, so each column's whole range is scanned between descents.
reml_smoothing <- function(problem, settings, noise = NULL, count = NULL) {
  rank <- colSums(settings$active & c(settings$roughness) > 0)
  given <- ifelse(rank > 0, c(settings$smoothing), 0)
  free <- which(is.na(given))
  if (!length(free)) return(given)
  df <- count - sum(settings$active) + sum(rank[!given %in% 0])
  fit_at <- function(rho) penalised(problem, settings, replace(given, free, exp(rho)))
  criterion <- function(rho) {
    fit <- fit_at(rho)
    misfit <- if (is.null(noise)) df * log(fit$deviance / problem$squares) else fit$deviance / noise
    misfit + fit$determinant - sum(rank[free] * rho)
  }
  gradient <- function(rho) {
    fit <- fit_at(rho)
    scale <- if (is.null(noise)) fit$deviance / df else noise
    (fit$penalties / scale + colSums(settings$active) - fit$edf() - rank)[free]
  }
  # From where the roughest mode is all but free, to where the smoothest is all but gone.
  ends <- -log(rev(range(settings$roughness[settings$roughness > 0]))) + c(-18, 18)
  origin <- log(problem$information[free])
  grid <- seq(ends[1] + 12, ends[2] - 10, by = 1.5)
  # The first scan leaves out the column `held`. The last also finds the nearest `rival` minimum.
  settle <- function(rho, held = 0) {
    value <- Inf
    repeat {
      rival <- list(value = Inf)
      for (j in setdiff(seq_along(free), held)) {
        tried <- sort(c(rho[j], origin[j] + grid))
        values <- vapply(tried, function(own) criterion(replace(rho, j, own)), 0)
        best <- which.min(values)
        rho[j] <- tried[best]
        ridge <- vapply(seq_along(tried), function(k) max(values[k:best]), 0)
        others <- ifelse(ridge > values + 1e-4, values, Inf)
        if (min(others) < rival$value) {
          rival <- list(value = min(others), j = j, at = tried[which.min(others)])
        }
      }
      if (min(values) > value - 1e-4) break
      level <- min(values) - 1
      rho <- stats::nlminb(rho, function(rho) criterion(rho) - level, gradient,
                           lower = origin + ends[1],
                           upper = origin + ends[2], control = list(rel.tol = 1e-8))$par
      value <- criterion(rho)
      held <- 0
      if (length(free) == 1) break
    }
    list(rho = rho, value = value, rival = rival)
  }
  found <- settle(origin + mean(ends))
  # A nearly tied minimum of one column can win once the others have moved.
  while (length(free) > 1 && found$rival$value < found$value + 0.5) {
    other <- settle(replace(found$rho, found$rival$j, found$rival$at), found$rival$j)
    if (other$value > found$value - 1e-4) break
    found <- other
  }
  replace(given, free, exp(found$rho))
}

# Least squares on the observed points, for the residuals `y` from the coefficients `base`.
least_squares_problem <- function(data, y, base) {
  x <- at_points(data, data$x, data$more)
  basis <- data$basis[, data$fixed, drop = FALSE]
  N <- do.call(rbind, lapply(seq_len(ncol(x)), function(a) {
    by_time <- rowsum(x[, a] * x, data$point)
    do.call(cbind,
            lapply(seq_len(ncol(x)), function(b) base::crossprod(basis, by_time[, b] * basis)))
  }))
  smoothing_problem(N, base, base::crossprod(basis, rowsum(x * y, data$point)), sum(y^2))
}

# What fosr would choose, for each unit of a column's information.
fosr_ceiling <- function(data, y, base, settings) {
  problem <- least_squares_problem(data, y, base)
  reml_smoothing(problem, settings, count = length(y)) / problem$information
}

# The estimate and the light fit. REML may not choose more than `most`.
two_fits <- function(problem, settings, noise, most) {
  smoothing <- reml_smoothing(problem, settings, noise)
  smoothing <- ifelse(is.na(settings$smoothing), pmin(smoothing, most), smoothing)
  list(estimate = penalised(problem, settings, smoothing), light = lightly(problem, settings, smoothing))
}

lightly <- function(problem, settings, smoothing) {
  mode <- pmin(floor(0.8 * settings$detail) + 1, length(settings$roughness))
  light_at <- function(information) {
    penalised(problem, settings, pmin(smoothing / 30, information / pmax(settings$roughness[mode], 1e-300)))
  }
  light_at(1 / light_at(problem$information)$variances()[1, ])
}

# N_W, for points of this mean `weight`, of which a curve has `points`.
white_information <- function(equations, factors, weight, points) {
  terms <- equations$terms
  own <- is_own(terms)
  v <- 1 + weight * sum(unlist(Map(average_covariance, factors[own], terms[own])))
  white <- Map(factors, terms, own, f = function(factor, term, own) {
    q <- nrow(factor) / ncol(term$z)
    alike(average_root(factor, term) * (!own) / sqrt(v * max(points, q)), q)
  })
  fixed_information(factorised(equations, white)) / v
}
