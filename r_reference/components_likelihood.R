# Reduced-rank functional principal components, by searching lme4's deviance function:
#
#   y_ij(t) = B(t)' (beta' x_ij + L_1 u_i + L_2 v_ij) + noise,   u, v and noise of variance sigma^2
#
# The criterion is minus twice the log-likelihood, plus mu_c beta_c' P beta_c / sigma^2 for each
# column c of x, plus lambda trace[(L'L)^-1 L'PL] for each level, less the least that can be.
#
# Arguments
#   y, curve        one element per observation; `curve` is its row of x, counted from 1
#   basis           (observations x K) values of B
#   roughness       the diagonal of P, ascending, for the leading functions to which each L keeps
#   mean_roughness  the diagonal of P for all the functions
#   x               (curves x columns) design of the mean
#   active          (columns x K) which coefficients of the mean are estimated
#   mean_smoothing  mu
#   levels          for each level, a list of `groups` (each curve's, from 1), `rank` and `smoothing`
#   least_noise     a lower limit for sigma^2, or its value if `noise_known`
#   start           NULL for R's own; or each level's L
#
# Value: a list of criterion, noise_variance, coefficients (columns x K), evaluations, and for each
# level its covariances (K x K) and the predicted coefficients of its curves, effects (groups x K).
# In those last two, K counts the leading functions.
components_likelihood <- function(y, curve, basis, roughness, x, active, mean_smoothing, levels,
                                  least_noise, noise_known = FALSE, start = NULL,
                                  mean_roughness = roughness) {
  size <- ncol(basis)
  column <- rep(seq_len(ncol(x)), each = size)
  mode <- rep(seq_len(size), ncol(x))
  kept <- as.vector(t(active))
  X <- (x[curve, column, drop = FALSE] * basis[, mode])[, kept, drop = FALSE]
  ridge <- (mean_smoothing[column] * mean_roughness[mode])[kept]
  basis <- basis[, seq_along(roughness), drop = FALSE]
  model <- mixed_model(y, X, ridge, basis, curve, levels)

  evaluations <- 0
  noise <- NULL
  criterion <- function(loadings) {
    evaluations <<- evaluations + 1
    parts <- model$at(loadings)
    noise <<- if (noise_known) least_noise else max(parts[2] / length(y), least_noise)
    penalties <- Map(function(L, level) level$smoothing * excess_roughness(L, roughness), loadings, levels)
    parts[1] + parts[2] / noise + length(y) * log(2 * pi * noise) + sum(unlist(penalties))
  }

  if (is.null(start)) {
    residuals <- y - X %*% solve(crossprod(X) + diag(ridge, ncol(X)), crossprod(X, y))
    start <- first_loadings(residuals, curve, basis, roughness, levels)
    scaled <- function(s) lapply(start, `*`, exp(s))
    start <- scaled(stats::optimize(function(s) criterion(scaled(s)), c(-1, 8), tol = 0.1)$minimum)
  }
  loadings <- search_loadings(criterion, start, levels, roughness, length(y))
  value <- criterion(loadings)
  fit <- model$estimates()
  beta <- replace(numeric(length(kept)), kept, fit$beta)
  list(criterion = value, noise_variance = noise, coefficients = t(matrix(beta, size)),
       covariances = lapply(loadings, function(L) noise * tcrossprod(L)), effects = fit$effects,
       evaluations = evaluations)
}

excess_roughness <- function(L, roughness) {
  if (!ncol(L)) return(0)
  sum(roughness * svd(L, nv = 0)$u^2) - sum(roughness[seq_len(ncol(L))])
}

# lme4's model with a random coefficient for every function, whose factor is L padded with zeros.
# The mean's penalty is extra rows of data. `at` gives the log determinant and the sum of squares.
mixed_model <- function(y, X, ridge, basis, curve, levels) {
  size <- ncol(basis)
  n <- length(y)
  counts <- vapply(levels, function(level) max(level$groups), 1)
  # lme4 needs a random term, so a level without components keeps a column of zeros.
  cells <- size * pmax(vapply(levels, `[[`, 1, "rank"), 1)
  Zt <- do.call(rbind, lapply(levels, function(level) {
    Matrix::sparseMatrix(as.vector((level$groups[curve] - 1) * size + col(basis)),
                         as.vector(row(basis)), x = as.vector(basis),
                         dims = c(max(level$groups) * size, n + ncol(X)))
  }))
  Lambdat <- Matrix::bdiag(lapply(seq_along(levels), function(l) {
    cell <- seq_len(cells[l]) - 1
    block <- Matrix::sparseMatrix(cell %/% size + 1, cell %% size + 1, dims = c(size, size),
                                  x = sum(cells[seq_len(l - 1)]) + cell + 1)
    Matrix::kronecker(Matrix::Diagonal(counts[l]), block)
  }))
  Lambdat <- methods::as(methods::as(Lambdat, "generalMatrix"), "CsparseMatrix")
  Lind <- as.integer(Lambdat@x)
  Lambdat@x <- rep(1, length(Lind))
  random <- list(Zt = Zt, Lambdat = Lambdat, Lind = Lind, theta = rep(1, sum(cells)),
                 lower = rep(-Inf, sum(cells)))
  frame <- stats::model.frame(y ~ 1, list(y = c(y, numeric(ncol(X)))))
  deviance <- lme4::mkLmerDevfun(frame, rbind(X, diag(sqrt(ridge), ncol(X))), random, REML = FALSE,
                                 start = random$theta + 0)
  predictor <- environment(deviance)$pp
  response <- environment(deviance)$resp
  list(
    at = function(loadings) {
      deviance(unlist(lapply(loadings, function(L) if (ncol(L)) L else numeric(size))))
      c(predictor$ldL2(), response$wrss() + predictor$sqrL(1))
    },
    estimates = function() {
      pieces <- split(as.vector(predictor$b(1)), rep(seq_along(levels), counts * size))
      list(beta = predictor$beta(1), effects = unname(lapply(pieces, function(b) t(matrix(b, size)))))
    }
  )
}

# Principal components of ridge fits to each group, level after level.
first_loadings <- function(residuals, curve, basis, roughness, levels) {
  ridge <- diag(0.3 + roughness / c(roughness[roughness > 0], 1)[1] / 30, ncol(basis))
  lapply(levels, function(level) {
    groups <- level$groups[curve]
    fits <- t(vapply(split(seq_along(groups), groups), function(rows) {
      own <- basis[rows, , drop = FALSE]
      as.vector(solve(crossprod(own) + ridge, crossprod(own, residuals[rows])))
    }, roughness))
    residuals <<- residuals - rowSums(basis * fits[groups, ])
    parts <- eigen(crossprod(fits) / nrow(fits), symmetric = TRUE)
    leading <- seq_len(level$rank)
    parts$vectors[, leading, drop = FALSE] %*% diag(sqrt(parts$values[leading]), level$rank)
  })
}

# Loadings near L as a function of coordinates that each have a standard error of about 1.
neighbourhood <- function(L, level, roughness, n_points) {
  r <- ncol(L)
  if (!r) return(list(count = 0, at = function(p) L))
  parts <- svd(L, nu = nrow(L))
  span <- parts$u[, seq_len(r), drop = FALSE]
  rest <- parts$u[, -seq_len(r), drop = FALSE]
  stiffness <- numeric()
  if (ncol(rest)) {
    rough <- eigen(crossprod(rest, roughness * rest), symmetric = TRUE)
    rest <- rest %*% rough$vectors
    stiffness <- pmax(rough$values, 0)
  }
  groups <- max(level$groups)
  turn <- 1 / sqrt(outer(level$smoothing * stiffness, n_points * parts$d^2 / 2 + 1, "+"))
  lower <- lower.tri(diag(r), diag = TRUE)
  stretch <- sqrt(parts$d^2 / groups + 1 / n_points)[row(lower)[lower]]
  list(count = length(turn) + length(stretch), at = function(p) {
    factor <- diag(parts$d, r)
    factor[lower] <- factor[lower] + stretch * p[seq_along(stretch)]
    (span + rest %*% (turn * p[-seq_along(stretch)])) %*% factor
  })
}

# nlminb with differences for the gradient, restarted with fresh scales until nothing is gained.
search_loadings <- function(criterion, loadings, levels, roughness, n_points) {
  value <- criterion(loadings)
  for (round in 1:60) {
    charts <- Map(neighbourhood, loadings, levels, list(roughness), n_points)
    owner <- rep(seq_along(charts), vapply(charts, `[[`, 1, "count"))
    if (!length(owner)) return(loadings)
    at <- function(p) lapply(seq_along(charts), function(l) charts[[l]]$at(p[owner == l]))
    change <- function(p) criterion(at(p)) - value
    # Forward differences cost half as much, and will do until the minimum is near.
    central <- round > 1 && gain < 1
    gradient <- function(p) {
      step <- if (central) 1e-3 else 1e-4
      moved <- function(h) vapply(seq_along(p), function(j) change(replace(p, j, p[j] + h)), 1)
      if (central) (moved(step) - moved(-step)) / (2 * step) else (moved(step) - change(p)) / step
    }
    found <- stats::nlminb(numeric(length(owner)), function(p) change(p) + 100, gradient, scale = 1,
                           control = list(iter.max = if (central) 40 else 12, rel.tol = 1e-10))
    gain <- 100 - found$objective
    loadings <- at(found$par)
    value <- value - gain
    if (central && (found$convergence == 0 || gain < 1e-7)) return(loadings)
  }
  warning("the search had not settled after 60 rounds")
  loadings
}
