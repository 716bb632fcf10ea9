algo: {name: tasid-em, eta: 0.1}
env: {name: "icy_lake:make", simulator: lake.csv, start: "15", horizon: 16}
