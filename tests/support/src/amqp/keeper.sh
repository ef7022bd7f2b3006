# shellcheck shell=sh
# Runs the RabbitMQ start script $0 and an epmd, with everything in $HOME, until a line or the end
# of its input. The end means that the test process is gone, so the folder is removed here.

export LC_ALL=C.UTF-8
export ERL_EPMD_ADDRESS=127.0.0.1
export ERL_AFLAGS='-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}'
export ERL_CRASH_DUMP_SECONDS=0
export RABBITMQ_NODENAME=tollgate@localhost
export RABBITMQ_CONF_ENV_FILE="$HOME/env.conf"
export RABBITMQ_CONFIG_FILE="$HOME/rabbitmq.config"
export RABBITMQ_CONFIG_FILES="$HOME/conf.d"
export RABBITMQ_ADVANCED_CONFIG_FILE="$HOME/advanced.config"
export RABBITMQ_ENABLED_PLUGINS_FILE="$HOME/plugins"
export RABBITMQ_MNESIA_BASE="$HOME/data"
export RABBITMQ_LOG_BASE="$HOME/log"
export RABBITMQ_LOGS=-
# Few schedulers, bound to no core, that sleep when they have no work.
export RABBITMQ_SERVER_ERL_ARGS='+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none'
# This has the start script become the node, so that its process id is the node's.
export RUNNING_UNDER_SYSTEMD=true

epmd -port "$ERL_EPMD_PORT" &
epmd=$!
"$0" &
node=$!

read -r _ || orphaned=yes
kill -s KILL "$node" "$epmd"
wait
if [ "$orphaned" ]; then rm -rf "$HOME"; fi
