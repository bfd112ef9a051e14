import io.fabric8.kubernetes.api.model.ConfigMap;
import io.fabric8.kubernetes.api.model.ConfigMapBuilder;
import io.fabric8.kubernetes.api.model.Namespaced;
import io.fabric8.kubernetes.client.CustomResource;
import io.fabric8.kubernetes.model.annotation.Group;
import io.fabric8.kubernetes.model.annotation.Version;
import io.javaoperatorsdk.operator.Operator;
import io.javaoperatorsdk.operator.api.config.informer.InformerEventSourceConfiguration;
import io.javaoperatorsdk.operator.api.reconciler.Context;
import io.javaoperatorsdk.operator.api.reconciler.EventSourceContext;
import io.javaoperatorsdk.operator.api.reconciler.Reconciler;
import io.javaoperatorsdk.operator.api.reconciler.UpdateControl;
import io.javaoperatorsdk.operator.processing.event.source.EventSource;
import io.javaoperatorsdk.operator.processing.event.source.informer.InformerEventSource;
import java.time.Duration;
import java.util.List;

/**
 * Gives each Widget, in all namespaces, one ConfigMap with its message.
 *
 * <p>The child's name is generated, and the cache is consulted again straight after the child is
 * made. So a cache that forgets the operator's own write shows as a second child.
 */
public final class WidgetOperator implements Reconciler<WidgetOperator.Widget> {
  public record Message(String message) {}

  @Group("clients.nsmux.test")
  @Version("v1")
  public static final class Widget extends CustomResource<Message, Message> implements Namespaced {
    private static final long serialVersionUID = 1;
  }

  public static void main(String[] args) throws InterruptedException {
    var operator = new Operator();
    operator.register(new WidgetOperator());
    operator.start();
    Thread.currentThread().join();
  }

  @Override
  public List<EventSource<?, Widget>> prepareEventSources(EventSourceContext<Widget> context) {
    var children = InformerEventSourceConfiguration.from(ConfigMap.class, Widget.class).build();
    return List.of(new InformerEventSource<>(children, context));
  }

  @Override
  public UpdateControl<Widget> reconcile(Widget widget, Context<Widget> context) {
    var children = context.getSecondaryResources(ConfigMap.class);
    if (children.isEmpty()) {
      context.resourceOperations().create(childOf(widget));
      return UpdateControl.<Widget>noUpdate().rescheduleAfter(Duration.ofMillis(10));
    }
    var message = widget.getSpec().message();
    for (var child : children) {
      if (!message.equals(child.getData().get("message"))) {
        context.resourceOperations().update(child.edit().addToData("message", message).build());
      }
    }
    var status = new Widget();
    status.getMetadata().setNamespace(widget.getMetadata().getNamespace());
    status.getMetadata().setName(widget.getMetadata().getName());
    status.setStatus(widget.getSpec());
    return UpdateControl.patchStatus(status);
  }

  private static ConfigMap childOf(Widget widget) {
    var child =
        new ConfigMapBuilder()
            .withNewMetadata()
            .withNamespace(widget.getMetadata().getNamespace())
            .withGenerateName(widget.getMetadata().getName() + "-")
            .endMetadata()
            .addToData("message", widget.getSpec().message())
            .build();
    child.addOwnerReference(widget);
    return child;
  }
}
