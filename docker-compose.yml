# The MExMI case study with each party in its own container. Volumes and networks are the threat
# model: the attacker gets the pool, its keys and the victim's port, and nothing else.
name: mexmi-lab${MEXMI_SCENARIO:+-$MEXMI_SCENARIO}

x-lab: &lab
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# Each budget is an attack of its own, with its own keys and folders.
x-budget: &budget
  SCENARIO: "${MEXMI_SCENARIO:-demo}"
  BUDGET: "${MEXMI_BUDGET:-}"

services:
  prepare:
    <<: *lab
    networks: [public]  # For the modelarts scenario's data sets.
    environment: *budget
    command:
      - sh
      - -ec
      - |
        : "$${BUDGET:=$$([ "$$SCENARIO" = demo ] && echo 600 || echo 3000)}"
        for file in /keys/database/password /keys/owner/api-key /keys/owner/admin-key \
            "/keys/attacker/mexmi-modelarts-$$BUDGET" "/keys/attacker/baseline-modelarts-$$BUDGET" \
            "/keys/attacker/random-modelarts-$$BUDGET"; do
          [ -s "$$file" ] || (umask 077; python -c 'import secrets; print(secrets.token_hex(32))' >"$$file")
        done
        exec mexmi prepare "$$SCENARIO" --out /lab
    volumes:
      - victim:/lab/victim
      - pool:/lab/pool
      - truth:/lab/truth
      - database-password:/keys/database
      - owner-keys:/keys/owner
      - attacker-keys:/keys/attacker

  database:
    image: postgres:15
    depends_on:
      prepare: {condition: service_completed_successfully}
    environment:
      POSTGRES_USER: mexmi
      POSTGRES_DB: mexmi
      POSTGRES_PASSWORD_FILE: /keys/database/password
    healthcheck:
      # Over TCP, because the image's temporary first server listens only on a socket file.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, mexmi]
      interval: 2s
      retries: 60
    networks: [ledger]
    volumes:
      - database:/var/lib/postgresql/data
      - database-password:/keys/database:ro

  victim:
    <<: *lab
    depends_on:
      database: {condition: service_healthy}
    environment:
      <<: *budget
      MEXMI_DATABASE: postgresql://mexmi@database:5432/mexmi
    command:
      - sh
      - -ec
      - |
        export PGPASSWORD="$$(cat /keys/database/password)"
        export MEXMI_API_KEY="$$(cat /keys/owner/api-key)"
        export MEXMI_ADMIN_KEY="$$(cat /keys/owner/admin-key)"
        : "$${BUDGET:=$$([ "$$SCENARIO" = demo ] && echo 600 || echo 3000)}"
        for name in "mexmi-modelarts-$$BUDGET" "baseline-modelarts-$$BUDGET" "random-modelarts-$$BUDGET"; do
          mexmi keys create "$$name" --secret-file "/keys/attacker/$$name"
        done
        exec mexmi serve /lab/victim --host 0.0.0.0 --port 8000 --threads 1
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import http.client as h, sys; c = h.HTTPConnection("127.0.0.1:8000"); c.request("GET", "/v2/health/ready"); sys.exit(c.getresponse().status != 200)
      interval: 3s
      retries: 40
    stop_grace_period: 40s
    ports: ["127.0.0.1:${MEXMI_PORT:-8000}:8000"]
    networks: [public, api, ledger]
    volumes:
      - victim:/lab/victim:ro
      - database-password:/keys/database:ro
      - owner-keys:/keys/owner:ro
      - attacker-keys:/keys/attacker:ro

  attacker:
    <<: *lab
    depends_on:
      victim: {condition: service_healthy}
    environment: *budget
    command:
      - sh
      - -ec
      - |
        : "$${BUDGET:=$$([ "$$SCENARIO" = demo ] && echo 600 || echo 3000)}"
        if [ "$$SCENARIO" = demo ]; then
          printf 'step = 200\nnetwork = { kind = "small", width = 16 }\nrecipe = { epochs = 12, min_steps = 80 }\n'
        else
          printf 'step = 1000\nnetwork = { kind = "vgg16", width = 16 }\nrecipe = { epochs = 20 }\n'
        fi >/attacks/settings.toml
        for name in random baseline mexmi; do
          MEXMI_API_KEY="$$(cat "/keys/attacker/$$name-modelarts-$$BUDGET")" mexmi attack --preset "$$name" \
            --url http://victim:8000/v1/infers/victim --pool /lab/pool --budget "$$BUDGET" \
            --config /attacks/settings.toml --out "/attacks/modelarts-$$BUDGET/$$name"
        done
    networks: [api]
    volumes:
      - pool:/lab/pool:ro
      - attacker-keys:/keys/attacker:ro
      - attacks:/attacks

  referee:
    <<: *lab
    depends_on:
      attacker: {condition: service_completed_successfully}
    environment:
      <<: *budget
      MEXMI_DATABASE: postgresql://mexmi@database:5432/mexmi
    command:
      - sh
      - -ec
      - |
        export PGPASSWORD="$$(cat /keys/database/password)"
        : "$${BUDGET:=$$([ "$$SCENARIO" = demo ] && echo 600 || echo 3000)}"
        exec mexmi score /lab "/attacks/modelarts-$$BUDGET"/* --out "/reports/$$SCENARIO"
    networks: [ledger]
    volumes:
      - victim:/lab/victim:ro
      - pool:/lab/pool:ro
      - truth:/lab/truth:ro
      - attacks:/attacks:ro
      - database-password:/keys/database:ro
      - report:/reports

  # The one step that runs as root: it gives the report to whoever owns the host's folder.
  deliver:
    build: .
    user: root
    network_mode: none
    depends_on:
      referee: {condition: service_completed_successfully}
    command:
      - sh
      - -ec
      - |
        cp -R /lab/report/* /reports
        for folder in /lab/report/*; do chown -R --reference=/reports "/reports/$${folder##*/}"; done
    volumes:
      - report:/lab/report:ro
      - ./reports:/reports:z

networks:
  public:
  api: {internal: true}
  ledger: {internal: true}

volumes:
  victim:
  pool:
  truth:
  attacks:
  report:
  database:
  database-password:
  owner-keys:
  attacker-keys:
