"""Ray clusters: joining one, fitting a request to it, and running inside a job."""
