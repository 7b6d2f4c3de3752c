# Everything that a functional mixed model prints, from the formulas of docs/fmm-mathematics.md.
#
# Arguments of mixed_summary and mixed_confirm. `data` and `terms` come from mixed_model.R.
#   fit        Python's first stage, and its options
#     parameters, memory, shape_bounds, reml   as in mixed.R
#     pilot      (functions x columns) rough coefficients, which are taken out to save digits
#     errors     "model" for the model's own, and otherwise a sandwich
#     stretch    each time's stretch, for REML at each time; NULL if variances are not scaled
#     filled     NULL, or the completed residual curves' `products` with the basis and `squares`
#     family     NULL, or the family's `name` and `shape`, each curve's fitted `link` in the basis,
#                the first stage's `penalty`, the `ceiling` on the smoothing, and any `refit`
#   settings   as in mixed_smoothing.R, with `to_splines`, which takes modes to the basis of `layout`
#   report     the `layout` of inference.R, and `random`, the random basis along its path
#   confirm    whether to check the covariance too, as mixed_confirm does
#
# Value: what `summarise_curves` gives, with `edf`, `noise_variance`, the mean `variances` of the
# terms and then the noise, `counts` of the points and of the covariance parameters, and `first`,
# which is as the value in mixed.R.

source("mixed.R", local = TRUE)
source("mixed_equations.R", local = TRUE)
source("mixed_smoothing.R", local = TRUE)
source("mixed_influence.R", local = TRUE)
source("mixed_variance.R", local = TRUE)
source("mixed_gaps.R", local = TRUE)
source("mixed_working.R", local = TRUE)
source("mixed_same_time_family.R", local = TRUE)

# lme4 takes a dense design. Up to this many cells, it makes the final evaluation.
LME4_CELLS <- 2e6

mixed_confirm <- function(data, terms, fit) confirmed(first_stage(data, terms, fit), data, terms,
                                                      fit)

mixed_summary <- function(data, terms, fit, settings, report, confirm = TRUE) {
  sample <- stage <- first_stage(data, terms, fit)
  unweighted <- model <- factorised(stage$equations, stage$factors)
  gaussian <- is.null(fit$family)
  if (gaussian && !is.null(data$weights)) {
    stage <- first_stage(data, terms, fit, weighted = TRUE)
    model <- factorised(stage$equations, stage$factors)
  }
  noise_of <- function(model) if (gaussian) profiled(model, length(data$y), fit$reml)$noise else 1
  noise <- noise_of(model)
  step <- solution(model)[model$x]
  theta <- fit$pilot + step
  inverse <- fixed_inverse(model)
  moved <- function(grouping, influence) influence
  if (!is.null(fit$family$refit)) {
    refit <- family_at_same_time(stage, model, theta, data, fit$family)
    theta <- theta + refit$move
    moved <- refit$influence
  }

  serial <- !is.null(fit$memory)
  plain <- if (serial) first_stage(data, terms, replace(fit, "memory", list(NULL)), TRUE) else stage
  white <- white_information(plain$equations, stage$factors,
                             if (gaussian) 1 else mean(stage$weights),
                             length(data$y) / nrow(data$x))
  problem <- smoothing_problem((white + fixed_information(model)) / 2, theta)
  ceiling <- if (gaussian) fosr_ceiling(data, stage$y, fit$pilot,
                                        settings) else c(fit$family$ceiling)
  most <- pmin(ceiling * problem$information,
               reml_smoothing(smoothing_problem(white, theta), settings, noise))
  fits <- two_fits(problem, settings, noise, most)
  gain <- as.matrix(fits$light$inverse() %*% problem$N)

  units <- unit_influence(model, step, inverse, stage, weighted_columns(data), fit, settings,
                          report$layout$nodes, moved)
  if (fit$errors == "model") {
    fewest <- units$samples[[which.min(vapply(units$samples, function(own) nrow(own$influence),
                                              0))]]
    units <- list(samples = list(list(influence = sqrt(noise) * matrix_power(inverse, 1 / 2),
                                      information = fewest$information, sandwich = FALSE)))
  }
  lighten <- function(influence) base::tcrossprod(influence, gain)
  working <- if (!gaussian) stage$weights * stage$given[data$curve]
  fits <- with_surfaces(fits, units, lighten, data, working, ceiling, settings)
  local <- NULL
  if (fit$errors != "model" && length(units$samples) == 1) {
    beyond <- 0
    if (gaussian && is.null(data$channels)) {
      smoothed <- c(fits$estimate$theta - fit$pilot)
      fitted <- each_curve(unweighted, c(predictions(unweighted, smoothed), smoothed))
      residuals <- stage$y - curves_at_points(data, stage$patterns, fitted)
      beyond <- beyond_the_basis(weighted_columns(data), weighted_response(data, residuals),
                                 data$units, report$layout$bin)
    }
    base <- if (gaussian) theta else theta - colSums(units$samples[[1]]$influence)
    local <- in_bins(data, base, widened(units$samples[[1]], fits$added), report$layout, beyond)
  }
  family <- if (!gaussian) lighten(gain %*% inverse)
  c(summarised(data, fits, units, lighten, family, local, settings, report),
    list(noise_variance = noise,
         counts = c(length(data$y), length(stage$space$owner) + length(fit$memory)),
         first = if (confirm) confirmed(sample, data, terms, fit),
         variances = variances(unweighted, solution(unweighted)[model$x], noise_of(unweighted), fits,
                               data, fit, report)))
}

# The equations of the residuals `y` from the pilot, and the terms' `factors` at Python's parameters.
first_stage <- function(data, terms, fit, weighted = FALSE) {
  space <- covariance_space(data, terms, fit$shape_bounds)
  stage <- list(space = space, factors = space$factors(unlist(fit$parameters)))
  hidden <- NULL
  if (!is.null(data$kept)) hidden <- sparse(diag(nrow(data$kept)) - base::tcrossprod(data$kept),
                                            1e-10)
  if (!is.null(fit$family)) return(c(stage,
                                     working_model(data, terms, fit$family, stage$factors, hidden)))
  y <- c(data$y) - offsets(data) - fixed_at_points(data, fit$pilot)
  patterns <- time_patterns(data)
  response <- if (weighted) weighted_response(data, y) else y
  if (weighted) data <- weighted_columns(data)
  sums <- if (is.null(fit$filled)) basis_sums(data, patterns, response, memory = fit$memory)
          else complete_sums(data, fit$filled$products, fit$filled$squares)
  c(stage, list(y = y, patterns = patterns, equations = mixed_equations(sums, data, terms, hidden)))
}

# The first stage at R's own optimum, for which it searches from Python's.
confirmed <- function(stage, data, terms, fit) {
  space <- stage$space
  value <- function(model) {
    if (is.null(fit$family)) profiled(model, length(data$y), fit$reml) else working_criterion(model)
  }
  criterion <- function(parameters) value(factorised(stage$equations,
                                                     space$factors(parameters)))$criterion
  # Filled curves' covariance is of the fills one round before, so it is judged only roughly.
  precision <- if (is.null(fit$filled)) 1e-4 else 3e-3
  factors <- space$factors(confirm_minimum(criterion, unlist(fit$parameters), space, precision))
  cells <- min(length(data$y), nrow(data$x) * ncol(data$basis)) * length(fit$pilot)
  if (is.null(fit$family) && is.null(fit$filled) && cells <= LME4_CELLS) {
    rows <- reduce_rows(data, stage$patterns)
    return(deviance_fit(deviance_model(rows, data, terms, space$each("pattern"), fit$reml), factors,
                        data))
  }
  model <- factorised(stage$equations, factors)
  found <- value(model)
  step <- if (is.null(fit$filled)) solution(model)[model$x] else observed_estimate(model, data,
                                                                                   stage$y)
  effects <- predictions(model, step, rowSums(model$g))
  if (!is.null(fit$family)) {
    found <- utils::modifyList(found, as.list(family_fit(stage, data, fit$family, model, step)))
    effects <- effects / sqrt(model$counts)
  }
  list(criterion = found$criterion, noise_variance = found$noise, rank = model$rank,
       shape = found$shape,
       coefficients = as.array(c(fit$pilot) + step),
       covariance = found$noise * fixed_inverse(model),
       covariances = lapply(factors, function(root) found$noise * base::tcrossprod(root)),
       effects = split_effects(effects, data, terms),
       r_function = "Matrix::Cholesky")
}

# The `samples` and `overlap` of inference.R, for the first stage.
unit_influence <- function(model, step, inverse, stage, data, fit, settings, nodes, moved) {
  terms <- model$terms
  enlarge <- identity
  if (!is.null(fit$filled)) {
    enlarge <- enlargement(data, terms, model$factors, nodes, settings$active, settings$to_splines)
  }
  scores <- unit_scores(model, step)
  windows <- window_sums(data, nodes, stage$weights)
  roots <- Map(average_root, model$factors, terms)
  sampled(groupings(terms, data$units), function(own) moved(own, enlarge(scores(own) %*% inverse)),
          function(own) {
    stretch_information(windows, data, terms[own$information], roots[own$information], own$units)
  }, data$weights)
}

variances <- function(model, step, noise, fits, data, fit, report) {
  terms <- model$terms
  if (all(is_own(terms))) return(NULL)
  reported <- list(noise = noise, covariances = if (is.null(fit$shape_bounds)) {
    lapply(model$factors, function(root) noise * base::tcrossprod(root))
  } else {
    second_moments(model, predictions(model, step, rowSums(model$g)), noise)
  })
  if (!is.null(fit$family)) {
    relative <- (fit$family$name != "gamma") / mean(data$y) + sum(1 / fit$family$shape)
    reported$noise <- if (fit$family$name == "binomial") pi^2 / 3 else log1p(relative)
  } else if (!is.null(fit$shape_bounds)) {
    reported <- scaled_to_each_time(reported$covariances, data, terms, fits$estimate$theta,
                                    fit$stretch,
                                    noise, report$layout$path)
  }
  mean_variances(reported, data, terms, report$random)
}

# The `local` of multiscale.R. A bin has the information of the window nearest its start.
in_bins <- function(data, theta, sample, layout, beyond = 0) {
  rows <- mean_basis(data, layout$bin)
  influence <- in_functions(sample$influence, rows) + beyond
  window <- nearest_node(layout$nodes, layout$times[!duplicated(c(layout$bin))])
  information <- lapply(sample$information[pmin(window, length(sample$information))], plain_part)
  list(base = base::t(rows %*% theta), information = information,
       scores = lapply(seq_len(nrow(rows)), function(b) {
    influence[, positions(b, nrow(rows), ncol(influence)), drop = FALSE] %*%
      total_of(information[[b]])
  }))
}

# The `fits`, with any surfaces smoothed in the metric of least squares; and with what filling their
# predictors' gaps has `added` to the units' influence there.
with_surfaces <- function(fits, units, lighten, data, weights, ceiling, settings) {
  points <- c(data$points[c("x", "transform", "gaussian", "design")],
              list(w = if (is.null(weights)) data$points$w else weights, time = data$point))
  modes <- data$basis[, data$fixed, drop = FALSE]
  information <- colSums(points$w * points$x^2)
  if (!is.null(settings$second_stage)) {
    first <- list(estimate = fits$estimate$theta, light = fits$light$theta, edf = fits$estimate$edf(),
                  influence = lighten(do.call(rbind, lapply(units$samples, `[[`, "influence"))))
    second <- smooth_surfaces(first, points, modes, ceiling * information, settings$second_stage)
    fits$estimate[c("theta", "edf")] <- list(second$estimate, function() second$edf)
  }
  if (!is.null(points$design$pulled)) {
    problem <- smoothing_problem(normal_matrix(points$x, points, modes), fits$estimate$theta)
    light <- lightly(replace(problem, "information", list(information)), settings, ceiling * information)
    fits$added <- as.matrix(pull_scores(points, points$w, fits$estimate$theta, modes, modes) %*% light$inverse())
  }
  fits
}

# `lighten` takes the `units`' influence to that on the light fit.
summarised <- function(data, fits, units, lighten, family, local, settings, report) {
  splines <- function(rows) in_functions(rows, settings$to_splines)
  samples <- lapply(units$samples, function(own) replace(own, "influence", list(lighten(own$influence))))
  fewest <- which.min(vapply(samples, function(own) nrow(own$influence), 0))
  samples[[fewest]] <- widened(samples[[fewest]], fits$added)
  sampling <- list(
    estimate = settings$to_splines %*% fits$estimate$theta,
    light = settings$to_splines %*% fits$light$theta,
    transform = data$transform,
    samples = lapply(samples, function(sample) {
      replace(sample, "influence", list(splines(sample$influence)))
    }),
    overlap = if (!is.null(units$overlap)) splines(lighten(units$overlap)),
    family = if (!is.null(family)) splines(base::t(splines(family))),
    exact = if (is.null(family) && !any(data$constant)) exact_times(data)
  )
  c(summarise_curves(sampling, report$layout, data$constant, data$hypotheses, local),
    list(edf = as.array(fits$estimate$edf())))
}

exact_times <- function(data) {
  y <- data$y - offsets(data)
  exact_values(c(data$points, list(basis = data$basis, time = data$point, shift = mean(y))),
               list(z = y))
}
