# `fosr` and `concurrent` by splines, from the user's table to every number of the summary. The
# formulas are those of docs/inference.md. Sums at each time stand in for the stacked design.
#
# table, layout  see design.R and inference.R.
# settings
#   family       "gaussian", "binomial", "poisson", "negative_binomial" or "gamma".
#   errors       "robust" or "independent".
#   penalty      the order of a difference penalty, or a (K x K) matrix.
#   one          the coefficients of the function 1.
#   lambda       for each column; NA is chosen by REML.
#   detail       m_k for each column.
#   margins      (p x p) flags: the columns that leak into each when an origin moves.
#   weighted     do the curves have their own sampling rates?
#   second_stage NULL, or the `given` of surface_smoothing.R.
#   large        is gam too slow? Then `optim` searches the same criterion, and needs `start`.
# start          NULL, or the smoothing at which the search begins.
#
# Value: what `summarise_curves` gives; the smoothing, the criterion there and at `start`; `edf`
# by column; the noise variance; and `model_se`, which takes all points as independent.

source("design.R", local = TRUE)
source("inference.R", local = TRUE)
source("regression_fit.R", local = TRUE)
source("surface_smoothing.R", local = TRUE)

regression <- function(table, layout, settings, start = NULL) {
  model <- set_up(table, layout, settings)
  started <- Sys.time()
  search <- choose_smoothing(model, settings$lambda, start, settings$large)
  model <- with_shape(model, search$shape)
  fit <- with_expected_weights(model, fit_at(model, search$lambda), search$lambda)
  seconds <- as.numeric(Sys.time() - started, units = "secs")
  half <- backsolve(fit$root, diag(nrow(fit$root)))
  edf <- as.vector(rowsum(1 - fit$penalty * rowSums(half^2), model$owner))
  df <- max(length(model$y) - sum(edf), 2)
  noise <- if (model$gaussian) fit$deviance / df else 1
  root <- sqrt(noise) * t(in_basis(model, half))
  rows <- basis_function(layout$basis)(layout$at)
  model_se <- apply(model$transform, 1, function(own) {
    sqrt(colSums(tcrossprod(influence_on(root, own), rows)^2))
  })

  sampling <- list(estimate = fit$curves, light = fit$curves, transform = model$transform)
  local <- NULL
  rho <- model$roughness[pmin(floor(0.8 * settings$detail) + 1, length(model$roughness))]
  light_at <- function(information) {
    solve_penalised(model, fit$equations, pmin(search$lambda / 30, information / rho, na.rm = TRUE))
  }
  means <- crossprod(model$map, kronecker(diag(ncol(model$x)), colMeans(model$basis)))
  first <- light_at(column_information(fit$equations, model))
  light <- light_at(1 / colSums(backsolve(first$root, means, transpose = TRUE)^2))
  inverse <- in_basis(model, t(in_basis(model, chol2inv(light$root))))
  if (settings$errors == "independent") {
    sample <- list(influence = root, sandwich = FALSE, df = if (model$gaussian) df else 1e7)
    sampling$samples <- list(sample)
  } else {
    scores <- time_scores(model, fit$working$w * (fit$working$z - link_of(model, light$curves)))
    scores <- do.call(cbind, lapply(scores, function(own) as.matrix(own %*% model$basis)))
    sampling <- c(replace(sampling, "light", list(light$curves)), if (!model$gaussian) list(family = inverse),
                  sampling_of(model, layout, fit$working, scores %*% inverse))
    local <- if (model$gaussian) function() local_fits(model, layout, fit$working, light$curves, sampling$estimate)
    else function(contrasts) {
      nulled <- fit_under_null(model, fit, search$lambda, contrasts)
      local_fits(model, layout, working_at(model, nulled, FALSE), nulled, sampling$estimate)
    }
  }
  before <- NULL
  if (!is.null(given <- settings$second_stage)) {
    before <- list(before_surfaces = rows %*% fit$curves %*% t(model$transform))
    back <- qr.solve(given$to_splines, diag(nrow(fit$curves)))
    first <- list(estimate = back %*% fit$curves, light = back %*% sampling$light, edf = edf,
                  influence = sampling$samples[[1]]$influence %*% kronecker(diag(ncol(model$x)), t(back)))
    second <- smooth_surfaces(first, replace(model, "w", list(fit$working$w)),
                              model$basis %*% given$to_splines, search$lambda, given)
    sampling$estimate <- given$to_splines %*% second$estimate
    edf <- second$edf
  }
  if (!is.null(model$design$pulled)) {
    added <- pull_scores(model, fit$working$w, sampling$estimate, model$basis, model$basis) %*% inverse
    sampling$samples <- lapply(sampling$samples, widened, added)
  }
  if (model$gaussian && !is.null(local)) local <- local()
  c(summarise_curves(sampling, layout, model$design$constant, model$design$terms, local), before,
    list(smoothing = as.array(search$lambda), criterion = fit$criterion, edf = as.array(edf),
         start_criterion = if (!is.null(start)) fit_at(model, start)$criterion,
         shape = search$shape, noise_variance = noise, model_se = signif(model_se, 11), r_function = search$r_function,
         fit_seconds = seconds))
}

# ---- The model ----------------------------------------------------------------------------------

# The points, with standardised columns `x` and the weights `w` of their curves: those given, times
# any for sampling rates.
standardised_points <- function(table, settings) {
  design <- make_design(table)
  gaussian <- settings$family == "gaussian"
  x <- point_columns(design)
  w <- if (settings$weighted) sampling_weights(design$curve, design$t) else rep(1, nrow(x))
  given <- if (is.null(design$weights)) rep(1, nrow(design$x)) else design$weights
  w <- w * given[design$curve]
  scalar <- unique(design$term[!design$varies])
  whole <- Filter(function(own) all(abs(rowSums(design$x[, own, drop = FALSE]) - 1) < 1e-12),
                  lapply(scalar, function(term) which(design$term %in% list(term))))
  sample <- if (!any(design$varies)) sqrt(given) * design$x else if (gaussian) sqrt(w) * x else x
  intercept <- unlist(whole[1])
  transform <- standardising(sample, design$constant, intercept, settings$margins)
  list(design = design, gaussian = gaussian, x = x %*% transform, w = w, transform = transform,
       y = design$y[, 1], offset = if (is.null(design$offset)) 0 else design$offset,
       unity = solve(transform, seq_len(ncol(x)) %in% intercept, tol = 0))
}

# The coefficients are `map` times free parameters, each with an `owner` column and a `penalty`.
set_up <- function(table, layout, settings) {
  model <- standardised_points(table, settings)
  model$time <- match(model$design$t, layout$times)
  model$basis <- basis_function(layout$basis)(layout$times)
  size <- ncol(model$basis)
  penalty <- settings$penalty
  if (!is.matrix(penalty)) penalty <- crossprod(diff(diag(size), differences = penalty))
  # With the penalty diagonal, no amount of smoothing drowns what it leaves alone.
  parts <- eigen(penalty, symmetric = TRUE)
  values <- parts$values * (parts$values > 1e-13 * parts$values[1])
  constant <- model$design$constant
  model$map <- as.matrix(Matrix::bdiag(lapply(constant, function(own) {
    if (own) settings$one else parts$vectors
  })))
  model$owner <- rep(seq_along(constant), ifelse(constant, 1, size))
  model$penalty <- unlist(lapply(constant, function(own) if (own) 0 else values))
  model$roughness <- mode_penalties(model$basis, penalty, sum(values == 0))
  model$one <- settings$one
  with_response(model, settings$family)
}

# `map` times a matrix, a column of the design at a time.
in_basis <- function(model, m) {
  size <- ncol(model$basis)
  do.call(rbind, lapply(unique(model$owner), function(j) {
    own <- model$owner == j
    model$map[(j - 1) * size + seq_len(size), own, drop = FALSE] %*% m[own, , drop = FALSE]
  }))
}

# rho: the penalties of the Demmler-Reinsch modes, with unit mean square unless hardly seen.
mode_penalties <- function(basis, penalty, free) {
  gram <- crossprod(basis) / nrow(basis)
  balance <- sum(diag(gram)) / max(sum(diag(penalty)), 1e-300)
  white <- solve(chol(gram + balance * penalty))
  share <- rev(eigen(t(white) %*% (balance * penalty) %*% white, TRUE, only.values = TRUE)$values)
  share <- replace(pmax(share, 1e-15), seq_len(free), 0)
  share / balance / ifelse(1 - share > 1e-3, 1 - share, 1)
}

# Each point's weight: its curve's typical step, by the BLUP of log(step) ~ bin + (1 | curve).
sampling_weights <- function(curve, t) {
  within <- diff(curve) == 0
  steps <- log(diff(t)[within])
  starts <- t[-length(t)][within]
  edges <- sort(starts)[(length(starts) * 1:15) %/% 16 + 1]
  bin <- factor(findInterval(starts, edges, left.open = TRUE))
  owner <- factor(curve[-1][within])
  cells <- unclass(table(owner, bin))
  steps <- steps - stats::ave(steps, bin)
  totals <- drop(rowsum(steps, owner))
  effects_at <- function(ridge) {
    shares <- cells / (rowSums(cells) + ridge)
    normal <- diag(colSums(cells), ncol(cells)) - crossprod(cells, shares)
    projector <- matrix_power(normal, 0, 1e-11)
    trend <- -matrix_power(normal, -1, 1e-11) %*% crossprod(shares, totals)
    structure(drop(totals - cells %*% trend) / (rowSums(cells) + ridge),
              rank = round(sum(diag(projector))) + nrow(cells))
  }
  fixed <- effects_at(0)
  between <- sum(fixed * totals)
  noise <- (sum(steps^2) - between) / (length(steps) - attr(fixed, "rank")) + 1e-6
  variance <- (between - noise * (attr(fixed, "rank") - ncol(cells))) /
    (length(steps) - sum(t(cells^2) / colSums(cells)))
  effects <- replace(numeric(max(curve)), as.integer(levels(owner)), effects_at(noise / variance))
  exp(effects[curve]) / mean(exp(effects[curve]))
}

# ---- What inference.R needs ---------------------------------------------------------------------

# Sums of (points x n) `values` over each unit's points, with the weights `share` in their `window`:
# a list with a (units x n) matrix for each window. A point may be listed in several windows.
unit_sums <- function(model, values, window, share = 1) {
  unit <- model$design$unit[model$design$curve]
  count <- max(unit)
  summing <- Matrix::sparseMatrix(unit + count * (window - 1), rep_len(seq_along(unit), length(window)),
                                  x = share, dims = c(count * max(window), length(unit)))
  sums <- do.call(cbind, lapply(values, function(own) as.matrix(summing %*% own())))
  lapply(seq_len(max(window)) - 1, function(w) sums[w * count + seq_len(count), , drop = FALSE])
}

# The products w x x', a column at a time to spare memory.
products <- function(model, w) lapply(seq_len(ncol(model$x)), function(j) function() {
  w * model$x[, j] * model$x
})

# On a complete grid all windows are alike; and, among over 300 units, nearly so for any predictor.
windows_alike <- function(model) {
  model$gaussian && length(model$y) == length(model$design$rows) * nrow(model$basis) &&
    (!any(model$design$varies) || max(model$design$unit) > 300)
}

# For each column, the sparse (units x times) sums of it times the `residuals`.
time_scores <- function(model, residuals, unit = model$design$unit[model$design$curve]) {
  lapply(seq_len(ncol(model$x)), function(j) {
    Matrix::sparseMatrix(unit, model$time, x = residuals * model$x[, j])
  })
}

sampling_of <- function(model, layout, working, influence) {
  place <- window_weights(layout$nodes, model$design$t)
  given <- model$design$weights[model$design$curve]
  values <- c(products(model, working$w), if (!is.null(given)) products(model, working$w * given))
  information <- if (windows_alike(model)) unit_sums(model, values, 1 + 0 * model$y)
  else unit_sums(model, values, c(place$left, place$left + 1), c(1 - place$share, place$share))
  list(samples = list(list(influence = influence, information = information)),
       exact = if (model$gaussian && !any(model$design$constant)) exact_values(model, working))
}

# The coefficients at the well-observed times whose own regression leaves no residual.
exact_values <- function(model, working) {
  p <- ncol(model$x)
  values <- matrix(NA_real_, nrow(model$basis), p)
  for (own in split(seq_along(model$time), model$time)) {
    if (length(own) <= max(length(model$design$rows) / 2, p + 1)) next
    z <- working$z[own]
    fit <- stats::lm.fit(model$x[own, , drop = FALSE], z)
    if (sum(fit$residuals^2) <= 1e-12 * sum((z - model$shift)^2) + 1e-26 * sum(z^2)) {
      values[model$time[own[1]], ] <- replace(fit$coefficients, is.na(fit$coefficients), 0)
    }
  }
  if (!all(is.na(values))) values
}

local_fits <- function(model, layout, working, curves, estimate) {
  bin <- layout$bin[model$time]
  residuals <- working$w * (working$z - link_of(model, curves))
  information <- unit_sums(model, products(model, working$w), bin)
  total <- lapply(information, total_of)
  if (windows_alike(model)) information[] <- list(Reduce(`+`, information))
  scores <- unit_sums(model, list(function() residuals * model$x), bin)
  if (!is.null(model$design$pulled)) {
    added <- pull_scores(model, working$w, estimate, model$basis, diag(max(bin))[layout$bin, , drop = FALSE])
    scores <- lapply(seq_along(scores), function(b) scores[[b]] + added[, seq(b, ncol(added), max(bin))])
  }
  list(base = t(bin_rows(layout) %*% curves), information = information, total = total, scores = scores)
}

# (units x functions * p) what filling gaps adds to the scores: "Gaps" in docs/surfaces.md. The `curves` are
# coefficients of the (times x K) `basis`, and the scores are of the (times x n) `functions`.
pull_scores <- function(model, w, curves, basis, functions) {
  pulls <- rowSums((model$design$pulled %*% model$transform) * (basis %*% curves)[model$time, , drop = FALSE])
  scores <- time_scores(model, w * pulls, model$design$curve)
  fill_scores(do.call(cbind, lapply(scores, function(own) as.matrix(own %*% functions))), model$design$unit)
}

# A sample with that influence too, if any is `added`.
widened <- function(sample, added) {
  if (is.null(added)) return(sample)
  replace(sample, "influence", list((if (isFALSE(sample$sandwich)) rbind else `+`)(sample$influence, added)))
}

# ---- refund -------------------------------------------------------------------------------------

# The estimates of pffr on R's design: with its defaults, and with our basis at the given `lambda`
# if that is not NULL. Each is NULL if pffr cannot express the model.
regression_by_pffr <- function(table, layout, settings, lambda) {
  refund <- new.env()
  sys.source(file.path(FOLDER, "fosr.R"), refund, keep.source = FALSE)
  model <- standardised_points(table, settings)
  design <- model$design
  if (any(abs(model$x[, 1] - 1) > 1e-12) || design$constant[1]) return(list())
  data <- list(y = model$y, offset = design$offset, trials = design$trials)
  x <- model$x[, -1, drop = FALSE]
  cell <- design$curve + length(design$rows) * (match(design$t, layout$times) - 1)
  shape <- c(length(design$rows), length(layout$times))
  if (prod(shape) <= 4 * length(cell) && !anyDuplicated(cell)) {
    on_grid <- function(own, rest = NA) if (!is.null(own)) replace(array(rest, shape), cell, own)
    data <- c(lapply(data, on_grid), list(time = layout$times))
    data$x <- array(apply(x, 2, function(own) {
      on_grid(own, own[match(seq_len(shape[1]), design$curve)])
    }), c(shape, ncol(x)))
  } else {
    data <- c(data, list(time = design$t, curve = design$curve, x = array(x, c(nrow(x), 1, ncol(x)))))
  }
  data <- c(data, list(at = layout$at, constant = design$constant[-1], family = settings$family))
  ours <- list(k = layout$size, lambda = lambda[!design$constant])
  fits <- list(usual = do.call(refund$fosr_usual, data))
  if (!is.null(fits$usual) && !is.null(lambda)) fits$same <- do.call(refund$fosr_pffr, c(data, ours))
  lapply(Filter(Negate(is.null), fits), function(fit) {
    c(list(estimate = fit$estimate %*% t(model$transform)), fit[c("r_function", "fit_seconds")])
  })
}

FOLDER <- getwd()
