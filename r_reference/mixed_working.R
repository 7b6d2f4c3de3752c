# The weighted Gaussian model, with a noise variance of 1, that approximates a family's model
# at its fitted link. With d the shift of docs/fmm-mathematics.md, its responses are the working
# response less d, and d.

# Past this, a dispersion is lost in rounding.
LARGEST_LOG_SHAPE <- 25

working_model <- function(data, terms, family, factors, hidden) {
  patterns <- time_patterns(data, apart = TRUE)
  response <- with_shape(with_response(data$points, family$name), family$shape)
  distribution <- response$family
  # Participants' weights multiply their whole log-likelihoods, and not their points' precisions.
  given <- if (is.null(data$weights)) rep(1, nrow(data$x)) else data$weights
  counts <- unlist(lapply(terms, function(term) {
    rep(tapply(given, term$groups, mean), each = ncol(term$z) * length(data$random))
  }), use.names = FALSE)
  linearised <- function(curves, observed = response$y, variance = distribution$variance) {
    link <- curves_at_points(data, patterns, curves)
    mean <- distribution$linkinv(link + offsets(data))
    slope <- distribution$mu.eta(link + offsets(data))
    weights <- response$w / given[data$curve] * slope^2 / variance(mean)
    y <- weighted_response(data, link + (observed - mean) / slope)
    sums <- basis_sums(data, patterns, y, weights)
    list(equations = c(mixed_equations(sums, weighted_columns(data), terms, hidden, family$penalty),
                       list(counts = counts)),
         mean = mean, weights = weights, y = y)
  }
  own <- linearised(family$link)
  mean <- own$mean

  given_data <- link_covariances(factorised(own$equations, factors), data, patterns)
  slope <- function(k) weight_slope(family, mean, k)
  d <- given_data$factors / 2 * slope(1 + any(is_own(terms))) + given_data$with_own * slope(1)
  pulls <- weighted_response(data, own$weights * d)
  of_d <- unlist(lapply(patterns, function(pattern) {
    base::crossprod(channel_basis(data, pattern$at), pulls[c(pattern$at)])
  }))
  own$equations$g <- cbind(own$equations$g - of_d, of_d)
  own$equations$sides <- as.matrix(crossprod(own$equations$D, own$equations$g))
  c(own, list(patterns = patterns, linearised = linearised, response = response, given = given))
}

# Of the log weights: the expected ones for k = 1, and the observed for k = 2.
weight_slope <- function(family, mean, k) {
  switch(family$name, binomial = 1 - 2 * mean, poisson = 1, gamma = 1 - k,
         negative_binomial = 1 - k * mean / (family$shape + mean))
}

# At each observation, given the data and the fixed effects: the variance of the `factors`' random
# curves, and their covariance `with_own`, the curve's own deviation.
link_covariances <- function(model, data, patterns) {
  random <- positions(data$random, model$size, nrow(model$D) / nrow(data$x))
  slots <- positions(random, nrow(model$D) / nrow(data$x), nrow(model$D))
  half <- function(kept) {
    chosen <- Matrix::Diagonal(x = as.numeric(kept[model$owner]))
    gathered_by(model, Matrix::drop0(chosen %*% t(model$D[slots, model$z])))
  }
  shared <- half(!is_own(model$terms))
  with_shared <- function(other) unlist(lapply(patterns, function(own) {
    curve <- (own$curves - 1) * length(random) + seq_along(random)
    covariance <- as.matrix(crossprod(shared[, curve], other[, curve]))
    quadratic(channel_basis(data, own$at)[, random, drop = FALSE], covariance)
  }))
  list(factors = with_shared(shared),
       with_own = if (any(is_own(model$terms))) with_shared(half(is_own(model$terms))) else 0)
}

# The first response's criterion less the generalised sum of squares of d, up to a constant.
working_criterion <- function(model) {
  explained <- sum(model$forward[, 1]^2) - sum(model$forward[model$z, 2]^2)
  list(noise = 1, criterion = sum(model$counts * model$logs[model$z]) - explained)
}

# ---- The dispersion and the likelihood, at the fixed coefficients theta ---------------------------

# The shape at which the Pearson statistic about all the random curves equals its degrees of freedom.
pearson_shape <- function(stage, data, model, theta) {
  at_points <- function(all) curves_at_points(data, stage$patterns, each_curve(model, all))
  effects <- predictions(model, theta, rowSums(model$g))
  residuals <- stage$y - at_points(c(effects, theta))
  df <- sum(stage$given[data$curve]) - sum(stage$weights * residuals * at_points(c(effects, 0 * theta)))
  excess <- function(log_shape) {
    variance <- with_shape(stage$response, exp(log_shape))$family$variance(stage$mean)
    sum((residuals * stage$mean)^2 / variance) - df
  }
  if (excess(LARGEST_LOG_SHAPE) < 0) return(exp(LARGEST_LOG_SHAPE))
  exp(stats::uniroot(excess, c(-1, 1) * LARGEST_LOG_SHAPE, tol = 1e-8)$root)
}

# Minus twice the Laplace log-likelihood, with the fixed effects' penalty. The random curves start
# at their mode for the fitted shape, so a few steps settle them.
laplace_criterion <- function(stage, data, family, factors, theta, shape = family$shape) {
  trials <- if (is.null(data$trials)) 1 else c(data$trials)
  y <- c(data$y)
  curves <- family$link
  for (pass in 1:4) {
    own <- stage$linearised(curves, y / pmax(trials, 1),
                            with_shape(stage$response, shape)$family$variance)
    model <- factorised(own$equations, factors)
    side <- as.vector(crossprod(model$D, model$g[, 1] - model$G %*% (model$X %*% theta)))
    spherical <- as.vector(solve(t(model$L), as.vector(gathered_by(model, side[model$z]))))
    curves <- each_curve(model, c(as.vector(model$root %*% spherical), theta)) / sqrt(stage$given)
  }
  mean <- stage$response$family$linkinv(curves_at_points(data, stage$patterns, curves) + offsets(data))
  logs <- switch(family$name, binomial = stats::dbinom(y, trials, mean, log = TRUE),
                 poisson = stats::dpois(y, mean, log = TRUE),
                 negative_binomial = stats::dnbinom(y, shape, mu = mean, log = TRUE),
                 gamma = stats::dgamma(y, shape, shape / mean, log = TRUE))
  -2 * sum(stage$given[data$curve] * logs) + sum(spherical^2) +
    sum(model$counts * model$logs[model$z]) + sum(family$penalty * theta^2)
}

# The `shape`, if the family has one; and the `criterion`, if the model has a likelihood.
family_fit <- function(stage, data, family, model, theta) {
  dispersed <- !is.null(family$shape)
  if (any(is_own(model$terms))) {
    return(if (dispersed) list(shape = pearson_shape(stage, data, model, theta)))
  }
  at <- function(shape) laplace_criterion(stage, data, family, model$factors, theta, shape)
  if (!dispersed) return(list(criterion = at(NULL)))
  # Newton's step in the log shape. Where the criterion falls without end, it is about 1.
  values <- vapply(family$shape * exp(c(-0.01, 0, 0.01)), at, 0)
  step <- -0.01 * (values[3] - values[1]) / 2 / abs(diff(values, differences = 2))
  list(criterion = values[2], shape = family$shape * exp(max(min(step, 1), -1)))
}
