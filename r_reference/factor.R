# The factor model of several channels, from the formulas in docs/factor-mathematics.md.
#
# The channels' M basis functions stand side by side, as K functions. Channel d is taken as
# (y - shift[d]) / scale[d], and all arguments and coefficients are in those units.
#
# `curves` is as in components.R, with `shift`, `scale`, and `plain` if columns are not standardised.
#   remainders  for each channel, the (M x M) covariance of its remainder over the noise variance
#   draws       a few from the posterior: each a list of `beta` (K x columns), `roots` and `noise`;
#               and the prior of cbind(beta, roots), whose row k times t(`centring`) is normal about 0
#               with precision diag(`precision`[k, ]) `shape`
#   posterior   its mean of each level's `covariances` (K x K, with the remainders) and of `noise`;
#               and the total covariance that is `reported`
#   penalties   the diagonal of the jackknife's P, for each channel
#   at          the (times x M) functions at which to compare

source("components.R", local = TRUE)
source("latent.R", local = TRUE)

factor_model <- function(curves, remainders, draws, posterior, penalties, noise_known, at) {
  data <- with_design(curves)
  if (curves$plain) {
    data$x <- data$design$x
    data$transform <- diag(ncol(data$x))
    data$intercept[] <- FALSE
  }
  data$channel <- rep(seq_along(data$scale), each = ncol(at))
  data$column <- rep(0:data$levels, c(ncol(data$x), vapply(draws[[1]]$roots, ncol, 1)))
  plain <- lapply(seq_along(data$scale), function(d) {
    y <- (data$design$y[, d] - data$shift[d]) / data$scale[d]
    seen <- !is.na(y)
    c(curve_sums(y[seen], data$basis[data$at[seen], , drop = FALSE], data$curve[seen], nrow(data$x)),
      count = sum(seen))
  })
  white <- Map(without, plain, remainders)
  joint <- function(basis) diag(as.vector(data$scale), length(data$scale)) %x% basis
  curves_of <- function(beta) {
    tcrossprod(data$transform, joint(at) %*% beta) + data$intercept %o% rep(data$shift, each = nrow(at))
  }

  fits <- lapply(seq_along(plain), function(d) {
    variances <- lapply(posterior$covariances, function(own) diag(own)[data$channel == d])
    jackknife(data, plain[[d]], posterior$noise[d], variances, penalties[[d]], at)
  })

  weights <- rep(trapezoid(data$grid), length(plain))
  on_grid <- joint(data$on_grid)
  covariance <- on_grid %*% tcrossprod(posterior$reported, on_grid)
  parts <- eigen(covariance * sqrt(weights %o% weights), symmetric = TRUE)
  leading <- seq_len(min(sum(data$column > 0), sum(parts$values > 1e-12 * parts$values[1])))
  functions <- parts$vectors[, leading, drop = FALSE] / sqrt(weights)
  data$maps <- crossprod(on_grid, weights * functions)
  average <- over_draws(data, white, draws)
  moved <- newton_step(data, average, vapply(plain, `[[`, 1, "count"), noise_known)
  c(list(mean = curves_of(moved$beta), noise_sd = as.array(moved$sd * data$scale),
         covariances = lapply(moved$covariances, function(own) joint(at) %*% tcrossprod(own, joint(at))),
         estimate = curves_of(do.call(rbind, lapply(fits, `[[`, "beta"))),
         se = do.call(cbind, Map(function(fit, scale) scale * fit$se, fits, data$scale)),
         variances = c(colMeans(matrix(diag(covariance), ncol = length(plain))), sum(parts$values)),
         values = as.array(parts$values[seq_len(min(length(leading) + 1, length(weights)))]),
         functions = t(functions)),
    mean_scores(data, white, remainders, average))
}

# One channel's sums under V^-1 = (I + B C B')^-1, which integrates out a random curve.
without <- function(sums, C) {
  if (!any(C != 0)) return(sums)
  M <- nrow(C)
  for (j in seq_len(nrow(sums$products))) {
    own <- cbind(sums$grams[j, , ], sums$products[j, ])
    left <- solve(diag(M) + own[, 1:M] %*% C, own, tol = 0)
    sums$squares <- sums$squares - sum(own[, M + 1] * C %*% left[, M + 1])
    sums$grams[j, , ] <- left[, 1:M]
    sums$products[j, ] <- left[, M + 1]
  }
  sums
}

# At one draw: the curves' factors given the data, and the slopes of minus the log posterior by
# cbind(beta, roots) and by the log noise variances. `latent` sees each channel in its noise SDs.
at_draw <- function(data, sums, grams, draw) {
  sd <- sqrt(draw$noise)[data$channel]
  squares <- vapply(sums, `[[`, 1, "squares") / draw$noise
  products <- t(t(do.call(cbind, lapply(sums, `[[`, "products"))) / sd)
  roots <- utils::tail(c(list(draw$beta[, 0]), draw$roots), 2)
  fit <- latent(list(grams = grams, products = products, squares = sum(squares)), data$x,
                if (data$levels == 2) data$unit else seq_len(nrow(data$x)),
                draw$beta / sd, roots[[1]] / sd, roots[[2]] / sd)
  theta <- do.call(cbind, c(list(draw$beta), roots))
  slope <- (fit$by_determinant + fit$by_squares) / sd
  # The expected sum of squared residuals over the noise variance, by Fisher's identity.
  misfit <- squares +
    c(rowsum(rowSums(theta * (slope - crossprod(products, fit$means) / sd)), data$channel))
  half_t <- 2 * draw$noise / (3 + draw$noise) - 1 / 2
  mixing <- draw$shape %*% draw$centring
  L <- do.call(cbind, roots)
  factors <- tcrossprod(fit$means[, -seq_len(ncol(data$x)), drop = FALSE], L)
  scores <- factors %*% data$maps
  doubt <- matrix(fit$covariances, nrow(scores)) %*% apply(crossprod(L, data$maps), 2, tcrossprod)
  slope <- slope + (draw$precision * tcrossprod(theta, draw$centring)) %*% mixing
  by_level <- function(l) slope[, data$column == l, drop = FALSE]
  list(beta = draw$beta, by_beta = by_level(0), sd = sqrt(draw$noise),
       by_noise = (vapply(sums, `[[`, 1, "count") - misfit) / 2 + half_t,
       covariances = vapply(draw$roots, tcrossprod, grams[1, , ]),
       by_roots = vapply(seq_len(data$levels), function(l) tcrossprod(by_level(l), draw$roots[[l]]), grams[1, , ]),
       stiffness = draw$precision %*% (draw$centring * mixing), factors = factors,
       squares = scores^2 + doubt)
}

# The averages of `at_draw`.
over_draws <- function(data, sums, draws) {
  K <- length(data$channel)
  grams <- array(0, c(nrow(data$x), K, K))
  for (d in seq_along(sums)) grams[, data$channel == d, data$channel == d] <- sums[[d]]$grams
  total <- at_draw(data, sums, grams, draws[[1]])
  for (draw in draws[-1]) total <- Map(`+`, total, at_draw(data, sums, grams, draw))
  c(lapply(total, `/`, length(draws)), list(gram = colMeans(grams)))
}

# A step of Newton's method from each draw, with the curvature that curves like the average would
# give. Under the true posterior a slope g averages 0, and g L' averages rank x I (Stein's identity).
newton_step <- function(data, average, counts, noise_known) {
  gram <- average$gram / average$sd[data$channel]^2
  K <- nrow(gram)
  x <- data$x
  beside <- function(G, l) solve(diag(K) + G %*% average$covariances[, , l], G, tol = 0)
  own <- beside(gram, data$levels)
  information <- crossprod(x) %x% own
  by_level <- list(nrow(x) * own)
  if (data$levels == 2) {
    each <- nrow(x) / max(data$unit)
    shared <- beside(each * own, 1) / each
    information <- information + crossprod(rowsum(x, data$unit) / sqrt(tabulate(data$unit))) %x% (shared - own)
    by_level <- list(nrow(x) * shared, nrow(x) * own)
  }
  step <- solve(information + diag(c(average$stiffness[, data$column == 0])), c(average$by_beta), tol = 0)
  covariances <- lapply(seq_len(data$levels), function(l) {
    curvature <- 2 * by_level[[l]] + diag(rowMeans(average$stiffness[, data$column == l, drop = FALSE]))
    change <- solve(curvature, average$by_roots[, , l] - sum(data$column == l) * diag(K), tol = 0)
    average$covariances[, , l] - change - t(change)
  })
  list(beta = average$beta - step, covariances = covariances,
       sd = average$sd * (1 - (!noise_known) * average$by_noise / counts))
}

# Each curve's expected factors plus remainder, as scores. Also the posterior SD of the factors' part.
mean_scores <- function(data, white, remainders, average) {
  fitted <- average$factors + tcrossprod(data$x, average$beta)
  rest <- do.call(cbind, lapply(seq_along(white), function(d) {
    own <- fitted[rep(seq_len(nrow(fitted)), ncol(data$basis)), data$channel == d]
    (white[[d]]$products - rowSums(white[[d]]$grams * c(own), dims = 2)) %*% remainders[[d]]
  }))
  list(scores = t((average$factors + rest) %*% data$maps),
       score_sd = t(sqrt(average$squares - (average$factors %*% data$maps)^2)))
}

# One channel's penalised GLS, and errors from solving it again without each unit.
jackknife <- function(data, sums, noise, variances, penalty, at) {
  M <- ncol(at)
  sums <- without(sums, diag(variances[[data$levels]] / noise, M))
  between <- diag(variances[[1]] * (data$levels - 1), M)
  share <- function(members) {
    x <- data$x[members, , drop = FALSE]
    grams <- matrix(sums$grams[members, , ], nrow(x)) / noise
    products <- sums$products[members, , drop = FALSE] / noise
    p <- ncol(x)
    blocks <- crossprod(grams, x[, rep(1:p, p), drop = FALSE] * x[, rep(1:p, each = p), drop = FALSE])
    cross <- matrix(crossprod(grams, x), M)
    gain <- crossprod(cross, between %*% solve(diag(M) + matrix(colSums(grams), M) %*% between, tol = 0))
    cbind(matrix(aperm(array(blocks, c(M, M, p, p)), c(1, 3, 2, 4)), p * M), c(crossprod(products, x))) -
      gain %*% cbind(cross, colSums(products))
  }
  units <- split(seq_along(data$unit), data$unit)
  total <- cbind(diag(as.vector(penalty)), 0)
  for (members in units) total <- total + share(members)
  solved <- function(equations) {
    factor <- chol(equations[, -ncol(equations)])
    backsolve(factor, backsolve(factor, equations[, ncol(equations)], transpose = TRUE))
  }
  beta <- solved(total)
  moves <- vapply(units, function(members) beta - solved(total - share(members)), beta)
  bias <- t(chol2inv(chol(total[, -ncol(total)])) * sqrt(as.vector(penalty)))
  errors <- (data$transform %x% at) %*% cbind(moves, bias)
  list(beta = matrix(beta, M), se = t(matrix(sqrt(rowSums(errors^2)), nrow(at))))
}
