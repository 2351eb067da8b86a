# A gateway in front of a model server. Copy `victim` here from `mexmi prepare`, then run:
#   MEXMI_UPSTREAM=http://model:8080/v2/models/churn OWNER=$(id -u) docker compose up
name: mexmi-gateway

services:
  # Your own model server goes here, on the network `private` and with no published port,
  # so that the gateway is the only way to it.

  gateway:
    build: ../..
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    user: "${OWNER:-1000}"  # The victim's files are readable by their owner alone.
    working_dir: /gateway
    environment:
      MEXMI_UPSTREAM: "${MEXMI_UPSTREAM:?the model server's URL}"
      MEXMI_UPSTREAM_KEY: "${MEXMI_UPSTREAM_KEY:-}"
    # After the first weeks, replace --watch-only with the options that a report recommends.
    command: [mexmi, serve, victim, --host, 0.0.0.0, --watch-only]
    ports: ["127.0.0.1:8000:8000"]
    networks: [public, private]
    volumes:
      - .:/gateway:z

networks:
  public:
  private: {internal: true}
