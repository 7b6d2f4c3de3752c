# Scalar-on-function regression by mgcv and by pfr, from the user's table and formula. The method is
# in docs/sofr.md.
#
#   table       as for design.R, with the `outcome`'s name in place of responses.
#   predictors  for each curve: its `text` in the table's terms; the `nodes` of the trapezoid rule;
#               the basis's `splines` there, `penalty` and `null` dimension; the `matrix` of the
#               identified functions; and the covariance that predicts any `gaps`.
#   surfaces    for each penalised function: its `columns`; the `margins` of which it is an
#               interaction; its `values` on an even grid; and its `predictor`, unless it is an s().
#   start       Python's `first` and `last` smoothing. R turns to one only if it beats R's own by
#               R's criterion.

source("design.R", local = TRUE)
source("fosr.R", local = TRUE)

sofr <- function(table, predictors, surfaces, family, start) {
  model <- scalar_design(table, predictors)
  described <- list(rows = as.array(model$rows), unit = as.array(model$unit), surplus = model$surplus,
                    borrowed = as.array(model$borrowed),
                    x = signif(cbind(model$y, model$offset, model$trials, model$x), 9))
  if (model$surplus || !identical(dim(model$x), dim(table$fixed$x))) return(list(design = described))
  modes <- scalar_modes(model, surfaces)
  fit <- scalar_fit(model, modes, family, if (family == "gaussian") -1 else 1, start$first)
  criteria <- fit$criteria
  counted <- family == "poisson" || any(model$trials > 1)
  if ((counted || anyDuplicated(model$unit)) && fit$dispersion > fit$least_dispersion) {
    fit <- scalar_fit(model, modes, family, fit$dispersion, start$last)
    if (!is.null(fit$criteria)) criteria <- fit$criteria
  }
  narrow <- narrow_peaks(fit, modes, surfaces)
  pulls <- if (!is.null(model$pulled)) drop(model$pulled %*% modes$transform %*% fit$coefficients)
  fit <- modifyList(fit, light_fit(model, modes, fit$working, narrow$peaks, pulls))
  report <- function(rows) {
    estimate <- drop(rows %*% fit$coefficients)
    variance <- rowSums((rows %*% fit$covariance) * rows) + (estimate - rows %*% fit$light)^2
    list(estimate = as.array(estimate), se = as.array(sqrt(drop(variance))))
  }
  curves <- lapply(surfaces, function(own) own$values %*% modes$transform[own$columns, , drop = FALSE])
  curves <- do.call(rbind, curves)
  list(design = described, curves = report(curves),
       rivals = if (length(narrow$rivals)) as.array(c(t(apply(curves %*% narrow$rivals, 1, range)))),
       scalars = report(modes$transform[modes$block == 0, , drop = FALSE]),
       link = as.array(drop(modes$x %*% fit$coefficients)), edf = as.array(fit$edf),
       scale = fit$scale, criteria = criteria)
}

# make_design, on a table in which each curve is one point and a predictor is its integrals.
scalar_design <- function(table, predictors) {
  count <- length(table$covariates[[table$outcome]]$values)
  flat <- modifyList(table, list(curve = seq_len(count), t = numeric(count), responses = table$outcome))
  for (name in names(predictors)) {
    seen <- seq_len(count) %in% table$curve[!is.na(table$variables[[name]])]
    flat$covariates[[name]] <- list(kind = "number", values = ifelse(seen, 1, NA))
  }
  rows <- which(Reduce(`&`, lapply(flat$covariates, function(own) !is.na(own$values))))
  y <- covariate(table, table$outcome, rows)
  if (!is.numeric(y)) y <- as.integer(droplevels(as_factor(y))) - 1
  flat$variables <- stats::setNames(list(replace(rep(NA, count), rows, y)), table$outcome)
  predictors <- Map(predictors, names(predictors), f = function(own, name) {
    own$nodes <- c(own$nodes)
    own$weights <- (c(diff(own$nodes), 0) + c(0, diff(own$nodes))) / 2
    own$filled <- filled_predictor(table, name, rows, own$nodes, own$gaps)
    own$functions <- own$splines %*% own$matrix
    own$integrals <- own$filled %*% (own$weights * own$functions)
    if (!is.null(own$gaps)) own$pulls <- attr(own$filled, "pulls") %*% (own$weights * own$functions)
    own
  })
  integrated <- function(node) {
    own <- if (node$kind == "column") predictors[[node$value]]
    if (is.null(own)) return(replace(node, "arguments", list(lapply(node$arguments, integrated))))
    list(kind = "call", value = "integral", text = own$text, arguments = list(node),
         python = list(values = own$integrals[match(seq_len(count), rows), , drop = FALSE], pulls = own$pulls))
  }
  flat$formula <- integrated(table$formula)
  design <- make_design(flat)
  list(rows = design$rows, unit = design$unit, x = design$x, pulled = design$pulled, surplus = design$surplus, y = y,
       borrowed = setdiff(design$borrowed, vapply(predictors, `[[`, "", "text")),
       offset = if (is.null(design$offset)) 0 * y else design$offset,
       trials = if (is.null(design$trials)) 0 * y + 1 else design$trials, predictors = predictors)
}

# The least roughness of a spline whose identified part is given, and the rank of that penalty.
least_roughness <- function(own) {
  gram <- crossprod(own$splines, own$weights * own$splines)
  size <- ncol(own$matrix)
  if (all(own$penalty == 0)) return(list(penalty = diag(0, size), rank = 0, held = 0))
  flat <- eigen(own$penalty, TRUE)$vectors[, nrow(gram) + 1 - seq_len(own$null), drop = FALSE]
  flat <- flat %*% solve(chol(crossprod(flat, gram %*% flat)))
  shares <- eigen(crossprod(crossprod(own$matrix, gram %*% flat)), TRUE)
  held <- flat %*% shares$vectors[, shares$values <= 1 / 2, drop = FALSE]
  known <- gram %*% cbind(own$matrix, held)
  best <- known %*% solve(crossprod(known))[, seq_len(size), drop = FALSE]
  if (ncol(known) < nrow(known)) {
    free <- qr.Q(qr(known), TRUE)[, -seq_len(ncol(known)), drop = FALSE]
    pull <- crossprod(free, own$penalty)
    best <- best - free %*% solve(pull %*% free, pull %*% best)
  }
  list(penalty = crossprod(best, own$penalty %*% best), rank = size - own$null + ncol(held),
       held = ncol(held))
}

# Columns with unit mean squares and diagonal penalties, each function's from smoothest to roughest.
scalar_modes <- function(model, surfaces) {
  x <- model$x
  transform <- diag(ncol(x))
  block <- roughness <- place <- numeric(ncol(x))
  plain <- qr(x[, -unlist(lapply(surfaces, `[[`, "columns")), drop = FALSE], tol = 1e-12)
  for (k in seq_along(surfaces)) block[surfaces[[k]]$columns] <- k
  for (surface in surfaces) {
    own <- c(surface$columns)
    turn <- diag(ncol(x))[, own, drop = FALSE]
    for (margin in lapply(surfaces[unlist(surface$margins)], `[[`, "columns")) {
      turn[margin, ] <- -diag(sum(x[, own] * x[, margin]) / sum(x[, margin]^2), length(own))
    }
    turn[block == 0, ] <- -qr.coef(plain, x %*% turn)
    rough <- if (is.null(surface$predictor)) {
      list(penalty = crossprod(diff(surface$values, differences = 2)), rank = length(own) - 1)
    } else {
      least_roughness(model$predictors[[surface$predictor]])
    }
    white <- solve(qr.R(qr(x %*% turn, tol = 0))) * sqrt(nrow(x))
    # The root keeps the smoothest modes out of the roughest one's rounding.
    parts <- eigen(rough$penalty, TRUE)
    root <- t(parts$vectors) * sqrt(pmax(parts$values, 0)) * (seq_along(own) <= rough$rank)
    parts <- svd(root %*% white)
    roughness[own] <- rev(parts$d^2 * (seq_along(own) <= rough$rank))
    transform[, own] <- turn %*% white %*% parts$v[, rev(seq_along(own)), drop = FALSE]
    place[own] <- seq_along(own)
  }
  list(x = x %*% transform, transform = transform, block = block, roughness = roughness, place = place)
}

# REML at a `scale` (-1 to estimate it); then the light fit, and its jackknife.
scalar_fit <- function(model, modes, family, scale, start) {
  x <- modes$x
  count <- max(modes$block)
  penalised <- which(seq_len(count) %in% modes$block[modes$roughness > 0])
  # As random effects, since gam would take the least of such unequal penalties for zero.
  size <- ifelse(modes$roughness > 0, sqrt(modes$roughness), 1)
  penalties <- lapply(penalised, function(k) diag((modes$block == k & modes$roughness > 0) + 0))
  data <- list(y = model$y / model$trials, x = t(t(x) / size), known = model$offset, n = model$trials)
  fit_with <- function(settings) {
    # Without a smooth term, gam takes fixed smoothing only beside its penalties.
    given <- c(penalties, settings[names(settings) == "sp"])
    do.call(mgcv::gam, c(settings[names(settings) != "sp"], list(
      y ~ 0 + x + offset(known), data = data, weights = quote(n), family = scaled_family(family, scale),
      paraPen = if (length(penalised)) list(x = given), method = "REML", scale = scale,
      control = tight_control(family)
    )))
  }
  search <- function(from) fit_smoothing(fit_with, rep(NA, length(penalised)), from)
  fit <- if (length(penalised)) search(NULL) else fit_with(list())
  criteria <- NULL
  if (length(penalised)) {
    theirs <- quietly(fit_with(list(sp = c(start)[penalised])))$gcv.ubre
    if (theirs < fit$gcv.ubre - 1e-4) {
      criteria <- list(r = unname(fit$gcv.ubre), python = unname(theirs))
      fit <- search(c(start)[penalised])
      criteria$restarted <- unname(fit$gcv.ubre)
    }
  }
  lambda <- c(0, replace(numeric(count), penalised, fit$lambda))[modes$block + 1]
  mean <- fit$fitted.values
  slope <- fit$family$mu.eta(fit$linear.predictors)
  root <- sqrt(model$trials * slope^2 / fit$family$variance(mean))
  z <- root * (fit$linear.predictors - model$offset + (data$y - mean) / slope)
  kept <- modes$place <= min(8, nrow(x) %/% (5 * count)) | lambda * modes$roughness < 30 * sum(root^2)
  kept <- kept & modes$place <= max((nrow(x) - sum(modes$block == 0)) %/% (2 * count), 1)
  working <- list(root = root, z = z, kept = kept, shrinkage = lambda * modes$roughness)
  light <- light_fit(model, modes, working)
  c(light, list(coefficients = unname(fit$coefficients) / size, scale = scale, criteria = criteria,
                edf = vapply(seq_len(count), function(k) sum(fit$edf[modes$block == k]), 0),
                working = working, least_dispersion = if (family == "gaussian") light$noise else 1))
}

# Least squares on the modes that are kept and on any `peaks`, with its jackknife. Filled gaps add `pulls`.
light_fit <- function(model, modes, working, peaks = NULL, pulls = NULL) {
  shapes <- diag(ncol(modes$x))[, working$kept, drop = FALSE]
  if (length(peaks)) {
    rest <- svd(t(t(peaks) / sqrt(colSums(peaks^2))) * !working$kept)
    shapes <- cbind(shapes, rest$u[, rest$d > 1e-6 * rest$d[1]])
  }
  light <- qr(working$root * modes$x %*% shapes, tol = 0)
  span <- qr.Q(light)
  left <- qr.resid(light, working$z)
  changes <- do.call(cbind, lapply(split(seq_along(left), model$unit), function(rows) {
    own <- span[rows, , drop = FALSE]
    solve(diag(1 + 1e-9, ncol(span)) - crossprod(own), crossprod(own, left[rows]))
  }))
  if (!is.null(pulls)) changes <- changes + t(fill_scores(span * working$root * pulls, model$unit))
  spread <- tcrossprod(changes) * (1 - 1 / ncol(changes))
  back <- shapes %*% solve(qr.R(light))
  list(light = back %*% crossprod(span, working$z), covariance = back %*% spread %*% t(back),
       dispersion = mean(diag(spread)), noise = sum(left^2) / (length(left) - ncol(span)))
}

# The (modes x shapes) `peaks`, by forward selection, and the extreme `rivals` of a 95% band: "Narrow peaks" in
# docs/sofr.md. At each smoothing, the penalised fit is least squares on data with added rows, and a peak is
# a further column that has none in those.
narrow_peaks <- function(fit, modes, surfaces) {
  working <- fit$working
  x <- working$root * modes$x
  scale <- if (fit$scale > 0) fit$scale else fit$noise
  z <- c(working$z - x %*% (fit$coefficients * (modes$block == 0)), numeric(ncol(x))) / sqrt(scale)
  at <- seq(0, 1, length.out = 101)
  peaks <- rivals <- NULL
  for (k in seq_along(surfaces)) {
    own <- modes$block == k
    rough <- modes$roughness * own
    if (is.null(surfaces[[k]]$predictor) || all(working$kept[own]) || all(rough == 0)) next
    values <- qr(surfaces[[k]]$values %*% modes$transform[own, own], tol = 0)
    bumps <- function(centres, width) {
      diag(ncol(x))[, own] %*% qr.coef(values, exp(-(outer(at, centres, "-") / width)^2 / 2))
    }
    tried <- rbind(x %*% do.call(cbind, lapply(c(1, 2, 4) / 40, bumps, centres = at)), matrix(0, ncol(x), 303))
    halving <- sum(working$root^2) / rough[rough > 0]
    penalties <- lapply(c(halving, 1e3 * max(halving)), function(each) each * rough + working$shrinkage * !own)
    free <- integer()
    criteria_now <- function() {
      vapply(penalties, FUN.VALUE = numeric(304), function(penalty) {
        both <- qr(cbind(rbind(x, diag(sqrt(penalty))), tried[, free]), tol = 0)
        left <- qr.resid(both, z)
        shapes <- qr.resid(both, tried)
        sum(left^2) + 2 * sum(log(abs(diag(qr.R(both))[seq_len(ncol(x))]))) - sum(log(penalty[penalty > 0])) -
          c(0, replace(drop(left %*% shapes)^2 / colSums(shapes^2), free, 0))
      })
    }
    alone <- criteria_now()[1 + seq_along(at), ]
    slack <- stats::qchisq(0.95, 2) - apply(alone, 1, min) + min(alone)
    for (place in which(slack >= 0)) {
      smooth <- qr(rbind(x, diag(sqrt(penalties[[which.min(alone[place, ])]]))), tol = 0)
      left <- qr.resid(smooth, tried[, place])
      for (height in (sum(left * z) + c(-1, 1) * sqrt(slack[place] * sum(left^2))) / sum(left^2)) {
        rivals <- cbind(rivals, sqrt(scale) * (qr.coef(smooth, z - height * tried[, place]) + height * bumps(at[place], 1 / 40)))
      }
    }
    for (step in seq_len(max((nrow(x) %/% 2 - sum(working$kept)) %/% 3 - length(peaks) / ncol(x) / 3, 0))) {
      least <- apply(criteria_now(), 1, min)
      freed <- least[-1]
      if (min(freed) > least[1] - 6) break
      narrow <- which.min(freed[seq_along(at)])
      stands <- freed[narrow] < min(freed) + 3.84
      free <- c(free, if (stands) narrow else which.min(freed))
      if (stands) peaks <- cbind(peaks, bumps(at[narrow] + c(-1.5, 0, 1.5) / 40, 1 / 40))
    }
  }
  list(peaks = peaks, rivals = rivals)
}

# gam holds the scale of a binomial or Poisson family at 1.
scaled_family <- function(family, scale) {
  if (family == "gaussian" || scale == 1) family else paste0("quasi", family)
}

# For a model without interactions or s(): the coefficient curves at the nodes, by pfr's defaults;
# and, if `same`, by pfr with our splines, rule and `scale`.
sofr_by_pfr <- function(table, predictors, surfaces, family, scale, same) {
  model <- scalar_design(table, predictors)
  own <- unname(model$predictors)
  fit_with <- function(curves, options, settings) {
    names(curves) <- paste0("x", seq_along(own))
    terms <- Map(names(curves), own, options, f = function(name, each, more) {
      as.call(c(quote(lf), as.name(name), list(argvals = each$nodes), more))
    })
    plain <- model$x[, -unlist(lapply(surfaces, `[[`, "columns")), drop = FALSE]
    plain <- split(plain, paste0("z", col(plain)))
    data <- c(curves, plain, list(y = model$y / model$trials))
    right <- Reduce(function(a, b) call("+", a, b), c(lapply(names(plain), as.name), terms), 0)
    # pfr looks for its data, by name, beside the formula.
    home <- list2env(list(data = data), parent = asNamespace("refund"))
    formula <- stats::as.formula(call("~", quote(y), right), home)
    settings <- c(settings, list(formula, data = quote(data), weights = model$trials, offset = model$offset))
    fit <- timed(quietly(do.call("pfr", settings, envir = home)))
    estimate <- Map(fit$smooth, own, f = function(smooth, each) {
      at <- stats::setNames(data.frame(each$nodes, 1), c(smooth$term, smooth$by))
      drop(mgcv::PredictMat(smooth, at) %*% fit$coefficients[smooth$first.para:smooth$last.para])
    })
    list(estimate = stats::setNames(estimate, names(predictors)), fit_seconds = fit$fit_seconds)
  }
  fits <- list(usual = fit_with(lapply(own, `[[`, "filled"), list(NULL), list(family = family)))
  if (same && !any(vapply(own, function(each) least_roughness(each)$held, 0))) {
    curves <- lapply(own, function(each) {
      if (ncol(each$matrix) == nrow(each$matrix)) each$filled else each$integrals %*% t(each$functions)
    })
    options <- lapply(own, function(each) {
      list(integration = "trapezoidal", bs = "ps", k = nrow(each$matrix), m = c(2, 2))
    })
    fits$same <- fit_with(curves, options, list(family = scaled_family(family, scale), scale = scale,
                                                control = tight_control(family)))
    fits$same$estimate <- Map(fits$same$estimate, own, f = function(curve, each) {
      drop(each$functions %*% crossprod(each$functions, each$weights * curve))
    })
  }
  fits
}
