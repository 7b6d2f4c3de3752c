"""The works that a methods paragraph may cite, each under the words that cite it."""

from __future__ import annotations

_WORKS = {
    "Banfield and Raftery 1993": "Banfield JD, Raftery AE (1993). Model-based Gaussian and "
    "non-Gaussian clustering. Biometrics 49, 803-821.",
    "Bell and McCaffrey 2002": "Bell RM, McCaffrey DF (2002). Bias reduction in standard errors "
    "for linear regression with multi-stage samples. Survey Methodology 28, 169-181.",
    "Cameron et al. 2011": "Cameron AC, Gelbach JB, Miller DL (2011). Robust inference with "
    "multiway clustering. Journal of Business & Economic Statistics 29, 238-249.",
    "Chan and Walther 2013": "Chan HP, Walther G (2013). Detection with the scan and the average "
    "likelihood ratio. Statistica Sinica. arXiv:1107.4344.",
    "Di et al. 2009": "Di C, Crainiceanu CM, Caffo BS, Punjabi NM (2009). Multilevel functional "
    "principal component analysis. Annals of Applied Statistics 3, 458-488.",
    "Di et al. 2014": "Di C, Crainiceanu CM, Jank WS (2014). Multilevel sparse functional "
    "principal component analysis. Stat 3, 126-143.",
    "Eilers and Marx 1996": "Eilers PHC, Marx BD (1996). Flexible smoothing with B-splines and "
    "penalties. Statistical Science 11, 89-121.",
    "Fan and Zhang 2000": "Fan J, Zhang JT (2000). Two-step estimation of functional linear models "
    "with applications to longitudinal data. Journal of the Royal Statistical Society B 62, "
    "303-322.",
    "Fieller 1954": "Fieller EC (1954). Some problems in interval estimation. Journal of the Royal "
    "Statistical Society B 16, 175-185.",
    "Guo 2002": "Guo W (2002). Functional mixed effects models. Biometrics 58, 121-128.",
    "Hemerik et al. 2020": "Hemerik J, Goeman JJ, Finos L (2020). Robust testing in generalized "
    "linear models by sign flipping score contributions. Journal of the Royal Statistical Society "
    "B 82, 841-864.",
    "Hoover et al. 1998": "Hoover DR, Rice JA, Wu CO, Yang LP (1998). Nonparametric smoothing "
    "estimates of time-varying coefficient models with longitudinal data. Biometrika 85, 809-822.",
    "James et al. 2000": "James GM, Hastie TJ, Sugar CA (2000). Principal component models for "
    "sparse functional data. Biometrika 87, 587-602.",
    "Johnson 1978": "Johnson NJ (1978). Modified t tests and confidence intervals for asymmetrical "
    "populations. Journal of the American Statistical Association 73, 536-544.",
    "Kneip and Ramsay 2008": "Kneip A, Ramsay JO (2008). Combining registration and fitting for "
    "functional models. Journal of the American Statistical Association 103, 1155-1165.",
    "Liebl and Reimherr 2023": "Liebl D, Reimherr M (2023). Fast and fair simultaneous confidence "
    "bands for functional parameters. Journal of the Royal Statistical Society B 85, 842-868.",
    "MacKinnon et al. 2023": "MacKinnon JG, Nielsen MØ, Webb MD (2023). Fast and reliable "
    "jackknife and bootstrap methods for cluster-robust inference. Journal of Applied "
    "Econometrics 38, 671-694.",
    "Paik 1997": "Paik MC (1997). The generalized estimating equation approach when data are not "
    "missing completely at random. Journal of the American Statistical Association 92, 1320-1329.",
    "Raket et al. 2014": "Raket LL, Sommer S, Markussen B (2014). A nonlinear mixed-effects model "
    "for simultaneous smoothing and registration of functional data. Pattern Recognition Letters "
    "38, 1-7.",
    "Ramsay and Silverman 2005": "Ramsay JO, Silverman BW (2005). Functional Data Analysis, 2nd "
    "edition. Springer.",
    "Reiss and Ogden 2007": "Reiss PT, Ogden RT (2007). Functional principal component regression "
    "and functional partial least squares. Journal of the American Statistical Association 102, "
    "984-996.",
    "Scheipl and Greven 2016": "Scheipl F, Greven S (2016). Identifiability in penalized "
    "function-on-function regression models. Electronic Journal of Statistics 10, 495-526.",
    "Searle et al. 1980": "Searle SR, Speed FM, Milliken GA (1980). Population marginal means in "
    "the linear model: an alternative to least squares means. The American Statistician 34, "
    "216-221.",
    "Vehtari et al. 2021": "Vehtari A, Gelman A, Simpson D, Carpenter B, Bürkner PC (2021). "
    "Rank-normalization, folding, and localization: an improved R-hat for assessing convergence of "
    "MCMC. Bayesian Analysis 16, 667-718.",
    "Westfall and Young 1993": "Westfall PH, Young SS (1993). Resampling-Based Multiple Testing. "
    "Wiley.",
    "Wood 2011": "Wood SN (2011). Fast stable restricted maximum likelihood and marginal "
    "likelihood estimation of semiparametric generalized linear models. Journal of the Royal "
    "Statistical Society B 73, 3-36.",
    "Wood and Fasiolo 2017": "Wood SN, Fasiolo M (2017). A generalized Fellner-Schall method for "
    "smoothing parameter optimization with application to Tweedie location, scale and shape "
    "models. Biometrics 73, 1071-1081.",
    "Xiao et al. 2016": "Xiao L, Zipunnikov V, Ruppert D, Crainiceanu C (2016). Fast covariance "
    "estimation for high-dimensional functional data. Statistics and Computing 26, 409-421.",
    "Yao et al. 2005": "Yao F, Müller HG, Wang JL (2005). Functional data analysis for sparse "
    "longitudinal data. Journal of the American Statistical Association 100, 577-590.",
}


def references(text: str) -> list[str]:
    """The works that `text` cites, in alphabetical order."""
    return [work for citation, work in _WORKS.items() if citation in text]
