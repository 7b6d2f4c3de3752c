dti <- function() {
  c(list(cca = unclass(refund::DTI$cca)), refund::DTI[c("ID", "visit", "case", "sex", "pasat")])
}

cd4 <- function() list(count = unname(unclass(refund::cd4)), month = as.numeric(colnames(refund::cd4)))

content <- function() as.list(refund::content[c("id", "agedays", "ma1fe0", "zlen")])

chicks <- function() {
  with(datasets::ChickWeight, list(chick = as.numeric(as.character(Chick)), day = Time, weight = weight))
}
